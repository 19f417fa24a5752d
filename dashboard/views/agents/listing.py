"""The list of agents, with how each has fared lately."""

from django.core.paginator import Paginator

from handrail_server.agents import actions
from handrail_server.dashboard.views.page import Page
from handrail_server.dashboard.views.shown.next_step import next_step
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import track_record
from handrail_server.tenants import vault
from handrail_server.tenants.money import in_a_column

_PER_PAGE = 50


def agents(visit: Visit) -> Page:
    found = actions.list_agents(visit.tenant)
    if text := visit.query.get("q", "").strip()[:100]:
        found = found.filter(name__icontains=text)
    rows = Paginator(found, _PER_PAGE).get_page(visit.number("page") or 1)
    records = track_record.of_agents(visit.actor, [agent.id for agent in rows])
    dollars = in_a_column(record.cost for record in records.values())
    context = {
        "rows": rows,
        "agents": [(agent, records[agent.id], dollars(records[agent.id].cost)) for agent in rows],
        "days": track_record.DAYS,
        "most_runs": track_record.MOST_RUNS,
        "default": vault.list_models(visit.tenant).filter(is_default=True).values_list("name", flat=True).first(),
        "next_step": None if rows or text else next_step(visit),
    }
    return Page("agents/page.html", "Agents", "agents", context, ("agents/list.html",))
