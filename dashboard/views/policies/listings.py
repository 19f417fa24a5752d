"""The pages that only show: agents by tools, and the list of policies."""

from handrail_server.agents.config_cache import current_config
from handrail_server.dashboard.views.page import Page
from handrail_server.dashboard.views.policies.windows import window
from handrail_server.dashboard.views.shown.next_step import next_step
from handrail_server.dashboard.views.visit import Visit
from handrail_server.policies.schema import OPEN
from handrail_server.runs.permissions import permissions_of
from handrail_server.runs.supposing import known_tools


def tools(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    agents = window(visit, config.agents_by_name, "agent", 25)
    held = {*config.tools, *(name for agent in agents.shown for name in permissions_of(config, agent.id).equipment)}
    columns = window(visit, {name: tool for name, tool in known_tools(config).items() if name in held}, "tool", 10)
    rows = [
        (agent, [(tool.name, permissions_of(config, agent.id).with_tool(tool)) for tool in columns.shown])
        for agent in agents.shown
    ]
    context = {
        "tab": "policy-tools",
        "agents": agents,
        "columns": columns,
        "rows": rows,
        "next_step": None if config.agents_by_name else next_step(visit),
    }
    return Page("policies/tools.html", "Agents by tools", "policies", context, ("policies/tool_grid.html",))


def policies(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    above = config.installation.policy
    context = {
        "tab": "policy-list",
        "policy": config.policy,
        "installations": above if above != OPEN or visit.user.is_owner else None,
        "agents": window(visit, config.agents_by_name, "agent", 50),
    }
    return Page("policies/list.html", "Rules and limits", "policies", context, ("policies/list_rows.html",))
