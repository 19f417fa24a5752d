"""Finds the agent and the runs that an eval replays."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from django.db.models import Exists, F, OuterRef, Q, Sum
from django.db.models.functions import Coalesce

from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.runs.evals.recordings import REPLAYABLE, why_not_replayable
from handrail_server.runs.evals.schema import EvalRuns
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.policy_preview.explain import agent_named
from handrail_server.runs.queries import access
from handrail_server.runs.search import indexer, run_search
from handrail_server.runs.search.matching import matching_ids
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.models import Tenant

_IDS_AT_ONCE = 500
_REASONS_SHOWN = 3
_PARKED = ("waiting", "deferred")


@dataclass
class Selection:
    """The runs, and what their recordings add up to."""

    run_ids: list[int]
    """In the order in which to replay them, which keeps the runs of a conversation together."""
    unusable: int = 0
    more_match: bool = False
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    rubrics: int = 0
    """How many of a suite's checks are rubrics. Each takes one call to the judge."""


def find_agent(config: Config, given: str | int) -> AgentConfig:
    """The agent with that name or id. Raises Invalid if there is none, or if it was removed."""
    agent = agent_named(config, "agent", given[:200] if isinstance(given, str) else given)
    if agent.removed:
        raise Invalid.field("agent", f"the agent '{agent.name}' was removed")
    return agent


def select_runs(tenant: Tenant, agent_id: int, wanted: EvalRuns) -> Selection:
    if wanted.ids:
        return select_listed(tenant, agent_id, wanted.ids)
    try:
        ids = _matching(tenant, agent_id, wanted)
    except Invalid as invalid:
        raise invalid.under("runs") from None
    if not ids:
        raise Invalid.field(
            "runs",
            "no run of this agent matches. A filter takes only root runs in which a model has replied, and leaves "
            "out those that are still working, were imported, or were made by a served agent.",
        )
    selection = select_listed(tenant, agent_id, ids[: wanted.limit])
    selection.more_match = len(ids) > wanted.limit
    return selection


def select_listed(tenant: Tenant, agent_id: int, ids: list[int]) -> Selection:
    """A run that can't be replayed stays in the list, so that its case can say why. Raises Invalid if none can be."""
    ids, selection = list(dict.fromkeys(ids)), Selection([])
    conversations: dict[int, int] = {}
    for start in range(0, len(ids), _IDS_AT_ONCE):
        # No index on the tenant or the agent may be chosen here: it would list all of their runs.
        runs = Run.objects.filter(REPLAYABLE, id__in=ids[start : start + _IDS_AT_ONCE])
        runs = runs.alias(of_agent=F("agent_id") + 0).filter(of_agent=agent_id)
        conversations.update(runs.values_list("id", "conversation_id"))
        steps = Sum(F("step") - Coalesce("forked_from_step", 0, output_field=Run._meta.get_field("step")), default=0)
        sums = runs.aggregate(steps=steps, input=Sum("input_tokens", default=0), output=Sum("output_tokens", default=0))
        selection.steps += int(sums["steps"])
        selection.input_tokens += int(sums["input"])
        selection.output_tokens += int(sums["output"])
    if not conversations:
        known = Run.objects.filter(tenant=tenant).in_bulk(shown := ids[:_REASONS_SHOWN])
        reasons = " ".join(why_not_replayable(known.get(id), id, agent_id) for id in shown)
        raise Invalid.field("runs", f"none of them can be replayed. {reasons}")
    selection.run_ids = sorted(ids, key=lambda id: (conversations.get(id, 0), id))
    selection.unusable = len(ids) - len(conversations)
    return selection


def _matching(tenant: Tenant, agent_id: int, wanted: EvalRuns) -> list[int]:
    """Newest first, and one more than the limit if there are so many."""
    given = wanted.model_dump(include={"status", "state", "user", "feedback"})
    runs = access.list_runs(tenant, agent_id=agent_id, agent_version=wanted.version, root=True, **given)
    runs = runs.filter(REPLAYABLE, Q(ended_at__isnull=False) | Q(state__in=_PARKED))
    if wanted.corrected:
        corrections = Ask.objects.filter(Q(status="denied") | Q(edited_arguments__isnull=False), kind="approval")
        runs = runs.filter(Exists(corrections.filter(run=OuterRef("id"))))
    since = clock.now() - timedelta(days=wanted.days) if wanted.days else wanted.since
    runs = run_search.started_between(tenant, runs, since, wanted.until)
    runs, terms = run_search.prepare(runs, wanted.q, wanted.metadata)
    if not terms:
        return list(runs.values_list("id", flat=True)[: wanted.limit + 1])
    indexer.catch_up(tenant.id)
    return list(islice(matching_ids(tenant.id, runs, terms), wanted.limit + 1))
