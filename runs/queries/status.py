"""A run's current status, including what blocks it and which ask it waits for.

These two are never stored. They are worked out from tasks, workers and asks each time that they are read.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.db.models import Count, Q, QuerySet

from handrail.wire import SERVED_AGENT, covers_model
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import ENDINGS, STATUS_OF_STATE
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.models import Ask, Holder, Run, Task
from handrail_server.runs.queries.usage import spent_this_month
from handrail_server.runs.tasks import leases, queue
from handrail_server.tenants.base.money import format_dollars

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class RunStatus:
    state: str
    """The stored state, or `blocked`."""
    status: str
    """The coarser value that REST calls `status`."""
    blocked_on: str | None = None
    """Why one of the run's calls can't be sent: it is paused, no worker serves it, or the budget is spent.

    A run that is queued behind a paused call, or waits for a child that has one, names that pause too.
    """
    waiting_for: Ask | None = None
    """The oldest open ask of the run or of a descendant."""


def statuses_of(tenant_id: int, runs: Sequence[Run]) -> dict[int, RunStatus]:
    """By run id. The number of queries doesn't depend on the number of runs.

    Lists pass partly loaded runs, so only `id`, `state` and `root_run_id` are read from them.
    """
    live = [run for run in runs if run.state not in ENDINGS]
    oldest: dict[int, Ask] = {}
    for ask in open_asks({run.root_run_id for run in live}):
        for run_id in (*ask.run.lineage, ask.run_id):
            oldest.setdefault(run_id, ask)
    blocked_on: dict[int | None, str] = {}
    if (running := [run.id for run in live if run.state == "running"]) and (routes := queue.waiting_routes(tenant_id)):
        config = current_config(tenant_id)
        causes, budget = _unserved_routes(config, routes), _budget(config)
        waiting = Task.objects.filter(tenant_id=tenant_id, holder_id=None, run_id__in=running)
        paused = {}
        for run_id, kind, name, reserved, pause_id in waiting.values_list(
            "run_id", "kind", "name", "reserved", "pause_id"
        ):
            if pause := config.pauses.by_id.get(pause_id):
                paused[run_id] = str(pause)
            elif budget and reserved > budget.unspent:
                blocked_on[run_id] = budget.why_not(reserved)
            elif (kind, name) in causes:
                blocked_on[run_id] = causes[kind, name]
        blocked_on |= paused
    behind_pauses = _behind_pauses(tenant_id, live)
    return {
        run.id: RunStatus(
            "blocked" if run.id in blocked_on else run.state,
            STATUS_OF_STATE[run.state],
            blocked_on.get(run.id) or behind_pauses.get(run.id),
            oldest.get(run.id),
        )
        for run in runs
    }


def _behind_pauses(tenant_id: int, runs: Sequence[Run]) -> dict[int, str]:
    """By id, the pause for which each queued run or waiting parent waits, although it holds no call of their own."""
    waiting = [run.id for run in runs if run.state in ("queued", "awaiting_children")]
    if not (waiting and (pauses := current_config(tenant_id).pauses)):
        return {}
    conversations = dict(Run.objects.filter(id__in=waiting).values_list("id", "conversation_id"))
    started = Run.objects.filter(conversation_id__in=set(conversations.values()), ended_at=None)
    ahead = {
        id: rest for id, *rest in started.exclude(state="queued").values_list("conversation_id", "id", "root_run_id")
    }
    trees = Run.objects.filter(root_run_id__in={root for _, root in ahead.values()}, ended_at=None)
    held = Task.objects.filter(run_id__in=trees.values("id"), holder_id=None, pause_id__in=list(pauses.by_id))
    pause_ids = dict(held.values_list("run_id", "pause_id"))
    causes = {
        each: str(pauses.by_id[pause_ids[id]])
        for id, lineage in trees.values_list("id", "lineage")
        if id in pause_ids
        for each in (*lineage, id)
    }
    by_conversation = {conversation: causes[id] for conversation, (id, _) in ahead.items() if id in causes}
    return {id: by_conversation[each] for id, each in conversations.items() if each in by_conversation}


def unsent_calls(runs: Collection[Run]) -> dict[tuple[int, str], bool]:
    """The calls of one tenant's runs that are queued, and that no worker has yet, each with whether it is paused.

    A call is a run's id with a tool call's id, or with an empty string for the run's model call.
    """
    if not (live := [run for run in runs if run.ended_at is None]):
        return {}
    queued = Task.objects.filter(tenant_id=live[0].tenant_id, holder_id=None, run_id__in=[run.id for run in live])
    tasks = ((TaskId.parse(id), pause_id) for id, pause_id in queued.values_list("id", "pause_id"))
    return {(task.run_id, "" if task.is_model_call else task.subject): bool(pause) for task, pause in tasks if task}


def open_asks(root_run_ids: Collection[int]) -> list[Ask]:
    """The open asks in these trees, oldest first."""
    # Usually there is none, and the ORM would take several times as long to find that out.
    if not bulk.query_in("SELECT 1 FROM runs_ask WHERE root_run_id IN (...) AND status = 'open' LIMIT 1", root_run_ids):
        return []
    asks = Ask.objects.filter(root_run_id__in=root_run_ids, status="open")
    return list(asks.select_related("run").defer("run__user_message", "run__context").order_by("id"))


def open_asks_under(run: Run) -> list[Ask]:
    """The open asks of the run and its descendants, oldest first."""
    return [ask for ask in open_asks([run.root_run_id]) if run.id == ask.run_id or run.id in ask.run.lineage]


def serialize_waiting_for(ask: Ask) -> dict[str, object]:
    """An open ask as REST shows it in a run's `waiting_for`, and in errors."""
    return {
        "ask_id": ask.id,
        "kind": ask.kind,
        "audience": ask.audience,
        "run_id": ask.run_id,
        "question": ask.question,
        "sentence": ask.sentence,
        "arguments": ask.current_arguments if ask.describe else None,
        "choices": ask.choices,
        "tool_call_id": ask.tool_call_id,
        "asked_at": ask.inserted_at,
    }


def blocked_tasks(tenant_id: int) -> QuerySet[Task]:
    """The queued tasks of runs that are paused, that no connected worker serves, or that the budget can't pay for."""
    config = current_config(tenant_id)
    causes = _unserved_routes(config, queue.waiting_routes(tenant_id))
    reasons = [Q(kind=kind, name__in=[name for k, name in causes if k == kind]) for kind in ("model", "tool")]
    reasons += [Q(reserved__gt=budget.unspent)] if (budget := _budget(config)) else []
    reasons += [Q(pause_id__gt=queue.NOT_PAUSED)] if config.pauses else []
    return Task.objects.filter(Q(*reasons, _connector=Q.OR), tenant_id=tenant_id, holder_id=None, run_id__isnull=False)


def why_unserved(config: Config, model: str) -> str | None:
    """Why no connected worker can take a call to the model. None if one can."""
    route = queue.Route(config.tenant_id, "model", model)
    return _unserved_routes(config, [(route, queue.NOT_PAUSED)]).get(("model", model))


def why_unaffordable(config: Config, reserved: int) -> str | None:
    """Why the budget can't pay for a call that reserves so many nanodollars. None if it can."""
    budget = _budget(config)
    return budget.why_not(reserved) if budget and reserved > budget.unspent else None


def calls_by_pause(tenant_id: int) -> dict[int, int]:
    """By the id of a pause, how many calls it holds. A call that several pauses hold counts for the widest."""
    held = Task.objects.filter(tenant_id=tenant_id, holder_id=None, pause_id__gt=queue.NOT_PAUSED)
    return dict(held.values_list("pause_id").annotate(calls=Count("*")))


@dataclass(frozen=True)
class _Budget:
    monthly: int
    spent: int
    is_ceiling: bool

    @property
    def unspent(self) -> int:
        return max(self.monthly - self.spent, 0)

    def why_not(self, reserved: int) -> str:
        spent, monthly, cost = map(format_dollars, (self.spent, self.monthly, reserved))
        text = f"The tenant has spent {spent} of its monthly budget of {monthly}, and the next call could cost {cost}."
        return f"{text} Only the installation's owner can raise it." if self.is_ceiling else text


def _budget(config: Config) -> _Budget | None:
    monthly = config.monthly_budget
    return None if monthly is None else _Budget(monthly, spent_this_month(config.tenant_id), config.is_at_ceiling)


def _unserved_routes(config: Config, routes: Sequence[tuple[queue.Route, int]]) -> dict[tuple[str, str], str]:
    """By kind and name, the routes that no connected worker can serve, each with the reason to show."""
    if not routes:
        return {}
    connected = list(leases.connected(config.tenant_id))
    causes: dict[tuple[str, str], str] = {}
    for route, _ in routes:
        _, kind, name = route
        workers = [worker for worker in connected if worker.pool in route.pools(config)]
        model_workers = [worker for worker in workers if worker.serves_models]
        if config.suspended:
            causes[kind, name] = "The tenant is suspended. The run goes on when the installation's owner resumes it."
        elif route.is_hosted(config):
            if not workers:
                causes[kind, name] = f"The hosted worker, which calls the {kind} '{name}', is not connected."
        elif kind == "tool":
            if name not in BUILTINS and not any(name in worker.tools for worker in workers):
                whose = "shared worker" if name in config.installation.tools else "worker"
                causes[kind, name] = f"No connected {whose} serves the tool '{name}'."
        elif not any(covers_model(worker.model_names, name) for worker in model_workers):
            causes[kind, name] = _why_no_model(name, model_workers)
    return causes


def _why_no_model(name: str, model_workers: Sequence[Holder]) -> str:
    if name.startswith(SERVED_AGENT):
        return f"No connected worker serves the agent '{name.removeprefix(SERVED_AGENT)}'."
    listed = {other for worker in model_workers for other in worker.model_names or ()}
    if served := sorted(other for other in listed if not other.startswith(SERVED_AGENT)):
        names = ", ".join(served[:_NAMES_SHOWN]) + (", …" if len(served) > _NAMES_SHOWN else "")
        return f"The model '{name}' is not in the vault, and the connected workers serve only {names}."
    return f"The model '{name}' is not in the vault, and no model worker is connected."
