"""Each agent's recent failure rate and cost, for the list of agents."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from django.db.models import Count, OuterRef, Q, Subquery

from handrail_server.agents.models import Agent
from handrail_server.runs.models import DIRECT_TRIGGER, Run
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants.roles import Actor

DAYS = 7
"""The period, in UTC days. It ends with today."""
MAX_RUNS = 200
"""Only this many of an agent's latest runs are counted, so a busy agent is as quick to read as a quiet one."""


@dataclass(frozen=True)
class AgentStats:
    finished: int = 0
    """Runs that completed or failed. Cancelled runs and direct calls say nothing about the agent, and are left out."""
    failed: int = 0
    cost: int = 0
    """In nanodollars, for the agent's own model calls. Other agents that it launched are not included."""
    unpriced_calls: int = 0

    @property
    def failure_rate(self) -> str:
        return percentage(self.failed, self.finished)


def percentage(part: int, whole: int) -> str:
    """It is rounded to 0% only if the part is nothing, and to 100% only if the part is everything."""
    percent = round(100 * part / whole) if whole else 0
    return f"{min(max(percent, 1), 99) if 0 < part < whole else percent}%"


def of_agents(actor: Actor, ids: Sequence[int]) -> dict[int, AgentStats]:
    if not ids:
        return {}
    today = usage_queries.today()
    first_day = today - timedelta(days=DAYS - 1)
    usage = usage_queries.read_usage(actor, first_day, today, by=["agent_id"])
    spent = {row["agent_id"]: (row["cost"], row["unpriced_calls"]) for row in usage}
    latest = Run.objects.filter(agent=OuterRef("id")).order_by("-id").values("id")
    agents = Agent.objects.filter(tenant=actor.tenant, id__in=ids)
    oldest = agents.values_list("id", Subquery(latest[MAX_RUNS - 1 : MAX_RUNS]))
    ranges = Q(pk__in=[]) | Q(*(Q(agent=id, id__gte=run_id or 0) for id, run_id in oldest), _connector=Q.OR)
    recent = Run.objects.filter(ranges, ended_at__gte=datetime.combine(first_day, time(), UTC))
    counts = (
        recent.exclude(trigger_type=DIRECT_TRIGGER)
        .values_list("agent")
        .annotate(finished=Count("id", filter=~Q(state="cancelled")), failed=Count("id", filter=Q(state="failed")))
    )
    ended = {id: (finished, failed) for id, finished, failed in counts}
    return {id: AgentStats(*ended.get(id, (0, 0)), *spent.get(id, (0, 0))) for id in ids}
