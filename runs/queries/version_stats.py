"""How each version of an agent has done: failures, denials, cost, time and feedback.

Nothing is counted while runs work, and no index has a run's version. A version's latest runs are found by id instead:
they are the agent's last runs before the next version was saved. So a busy agent is as quick to read as a quiet one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import Annotated, Any, NamedTuple

from django.db.models import Count, Exists, OuterRef, Q, Sum
from pydantic import Field, computed_field

from handrail_server.agents.models import Agent
from handrail_server.runs.models import DIRECT_TRIGGER, Ask, Feedback, Run
from handrail_server.runs.queries import activity
from handrail_server.runs.search import indexer
from handrail_server.runs.search.models import ToolCall
from handrail_server.tenants.base.money import usd_or_none
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.roles import Actor, Permission

MAX_RUNS = 200
"""How many of the agent's runs are read for each version."""
FEW_RUNS = 20
"""With fewer finished runs than this, a page warns that a difference may be chance."""

_VERSIONS_AT_ONCE = 20


class VersionStats(ResponseSchema):
    runs: Annotated[int, Field(description="The runs that were counted: `finished`, `cancelled` and `live`.")]
    is_sample: Annotated[bool, Field(description="The version may have earlier runs, which were not counted.")]
    finished: Annotated[int, Field(description="The runs that completed or failed. Rates are out of these.")]
    cancelled: int
    live: int
    spanned_change: Annotated[int, Field(description="The runs that were still live when the next version was saved.")]
    failed: int
    denied: Annotated[int, Field(description="The finished runs in which a person or a rule denied a call.")]
    denied_by_rule: Annotated[int, Field(description="Those of `denied` in which a rule denied a call.")]
    index_behind: Annotated[bool, Field(description="If true, the latest denials may be missing.")]
    priced: Annotated[int, Field(description="The finished runs whose model calls all had a price.")]
    mean_cost: Annotated[int | None, Field(exclude=True)] = None
    """Of the priced runs, in nanodollars."""
    completed: int
    median_seconds: Annotated[float | None, Field(description="Of the completed runs, without waits for people.")]
    waited: Annotated[int, Field(description="The completed runs that waited for a person.")]
    median_wait_seconds: Annotated[float | None, Field(description="How long those runs waited for people.")]
    thumbs_up: Annotated[int, Field(description="Feedback is counted over all of the version's runs.")]
    thumbs_down: int
    rated: Annotated[int, Field(description="The runs that have feedback.")]

    @computed_field(description="Of the priced runs. A root run's cost includes the runs below it.")  # type: ignore[prop-decorator]
    @property
    def mean_cost_usd(self) -> str | None:
        return usd_or_none(self.mean_cost)


class _Run(NamedTuple):
    id: int
    agent_version: int
    state: str
    inserted_at: datetime
    ended_at: datetime | None
    cost: int
    unpriced_calls: int
    is_counted: bool


@dataclass(frozen=True)
class _Details:
    """What other tables say about finished runs, by the run's id."""

    denied: set[int]
    denied_by_rule: set[int]
    spent_below: Mapping[int, tuple[int, int]]
    """The cost and the unpriced calls of a root run's descendants."""
    waits: Mapping[int, list[tuple[datetime, datetime]]]


def of_versions(actor: Actor, agent: Agent, numbers: Sequence[int]) -> dict[int, VersionStats]:
    actor.require(Permission.READ)
    index_behind, stats = not indexer.catch_up(agent.tenant_id), dict[int, VersionStats]()
    for start in range(0, len(numbers), _VERSIONS_AT_ONCE):
        stats |= _read(actor, agent, numbers[start : start + _VERSIONS_AT_ONCE], index_behind)
    return stats


def _read(actor: Actor, agent: Agent, numbers: Sequence[int], index_behind: bool) -> dict[int, VersionStats]:
    later = agent.versions.filter(number__in=[number + 1 for number in numbers]).values_list("number", "inserted_at")
    replaced_at = {number - 1: moment for number, moment in later.order_by("inserted_at")}
    bounds = activity.last_runs_before(actor.tenant, list(replaced_at.values())) if replaced_at else []
    last_ids = dict(zip(replaced_at, bounds, strict=True))
    found = _latest_runs(agent, {last_ids.get(number) for number in numbers})
    by_version: dict[int, list[_Run]] = {number: [] for number in numbers}
    for run in found:
        # A run that was queued during a change has the later version, so the run's own column decides.
        if run.is_counted and run.agent_version in by_version and len(by_version[run.agent_version]) < MAX_RUNS:
            by_version[run.agent_version].append(run)
    details = _read_details([run.id for runs in by_version.values() for run in runs if _is_finished(run)])
    feedback = _count_feedback(agent, numbers)
    stats = {}
    for number, runs in by_version.items():
        window = [run for run in found if run.id <= last_ids.get(number, run.id)][:MAX_RUNS]
        is_cut = len(runs) == MAX_RUNS or (len(window) == MAX_RUNS and window[-1].agent_version >= number)
        change = replaced_at.get(number)
        stats[number] = VersionStats(
            is_sample=is_cut,
            index_behind=index_behind,
            spanned_change=sum(run.ended_at is None or run.ended_at > change for run in runs) if change else 0,
            **_figures(runs, details),
            **feedback.get(number, {"thumbs_up": 0, "thumbs_down": 0, "rated": 0}),
        )
    return stats


def _latest_runs(agent: Agent, last_ids: Iterable[int | None]) -> list[_Run]:
    """The agent's latest runs up to each of these ids, newest first. None stands for now."""
    newest = Run.objects.filter(agent=agent).order_by("-id").values("id")
    windows = (Q(id__in=(newest if id is None else newest.filter(id__lte=id))[:MAX_RUNS]) for id in last_ids)
    # A fork or a retry does only part of a task. So does an agent that a model created, whose runs are its creator's.
    is_own_child = Exists(Run.objects.filter(id=OuterRef("parent_run_id"), agent=agent))
    is_counted = Q(~is_own_child, ~Q(trigger_type=DIRECT_TRIGGER), forked_from_run_id=None, imported_at=None)
    rows = Run.objects.filter(Q(*windows, _connector=Q.OR)).annotate(is_counted=is_counted)
    return sorted((_Run(*row) for row in rows.values_list(*_Run._fields)), reverse=True)


def _is_finished(run: _Run) -> bool:
    return run.state in ("completed", "failed")


def _read_details(ids: Sequence[int]) -> _Details:
    denials = list(
        ToolCall.objects.filter(run_id__in=ids, outcome="denied").values_list("run_id", "verdict").distinct()
    )
    below = Run.objects.filter(root_run_id__in=ids, parent_run_id__isnull=False)
    spent = below.values_list("root_run_id").annotate(Sum("cost"), Sum("unpriced_calls"))
    asks = Ask.objects.filter(Q(run__in=ids) | Q(run__in=below.values("id")))
    waits = defaultdict(list)
    for run_id, root_id, opened, closed in asks.values_list("run_id", "root_run_id", "inserted_at", "decided_at"):
        for id in {run_id, root_id}:
            waits[id].append((opened, closed or opened))
    return _Details(
        denied={id for id, _ in denials},
        denied_by_rule={id for id, verdict in denials if verdict == "deny"},
        spent_below={id: (int(cost), unpriced) for id, cost, unpriced in spent},
        waits=waits,
    )


def _count_feedback(agent: Agent, numbers: Sequence[int]) -> dict[int, dict[str, int]]:
    rows = Feedback.objects.filter(agent_id=agent.id, agent_version__in=numbers).values("agent_version")
    counted = rows.annotate(
        thumbs_up=Count("run", filter=Q(thumb="up")),
        thumbs_down=Count("run", filter=Q(thumb="down")),
        rated=Count("run", distinct=True),
    )
    return {row["agent_version"]: {key: row[key] for key in ("thumbs_up", "thumbs_down", "rated")} for row in counted}


def _figures(runs: Sequence[_Run], details: _Details) -> dict[str, Any]:
    states, finished = Counter(run.state for run in runs), [run for run in runs if _is_finished(run)]
    costs, working, waiting = [], [], []
    for run in finished:
        cost_below, unpriced_below = details.spent_below.get(run.id, (0, 0))
        if not (run.unpriced_calls or unpriced_below):
            costs.append(run.cost + cost_below)
        # A failure is often quick, and would make a broken version look fast.
        if run.state == "completed" and run.ended_at:
            waited = _time_covered(details.waits.get(run.id, ()), run.inserted_at, run.ended_at)
            working.append((run.ended_at - run.inserted_at - waited).total_seconds())
            waiting += [waited.total_seconds()] if run.id in details.waits else []
    return {
        "runs": len(runs),
        "finished": len(finished),
        "cancelled": states["cancelled"],
        "live": len(runs) - len(finished) - states["cancelled"],
        "failed": states["failed"],
        "denied": sum(run.id in details.denied for run in finished),
        "denied_by_rule": sum(run.id in details.denied_by_rule for run in finished),
        "priced": len(costs),
        "mean_cost": -(-sum(costs) // len(costs)) if costs else None,  # Rounded up, so that no cost looks free.
        "completed": len(working),
        "median_seconds": round(median(working), 3) if working else None,
        "waited": len(waiting),
        "median_wait_seconds": round(median(waiting), 3) if waiting else None,
    }


def _time_covered(spans: Iterable[tuple[datetime, datetime]], start: datetime, end: datetime) -> timedelta:
    """How much of the time from `start` to `end` is inside any span. Several asks can be open at once."""
    total, reached = timedelta(), start
    for opened, closed in sorted(spans):
        if (until := min(closed, end)) > (since := max(opened, reached)):
            total, reached = total + until - since, until
    return total
