"""The two read-only tabs. Tools has each agent's verdict for each tool, and Rules lists the policies."""

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.pages.base.responses import Page
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.policies.presenters import grid_page
from handrail_server.policies.schema import OPEN_POLICY
from handrail_server.runs.policy_preview.dry_run import known_tools
from handrail_server.runs.policy_preview.permissions import permissions_of


def tool_grid(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    agents = grid_page(visit, config.agents_by_name, "agent", 25)
    in_use = {*config.tools, *(name for agent in agents.shown for name in permissions_of(config, agent.id).tool_names)}
    columns = grid_page(visit, {name: tool for name, tool in known_tools(config).items() if name in in_use}, "tool", 10)
    rows = [
        (agent, [(tool.name, permissions_of(config, agent.id).for_tool(tool)) for tool in columns.shown])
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


def policy_list(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    installation_policy = config.installation.policy
    context = {
        "tab": "policy-list",
        "policy": config.policy,
        "installation_policy": installation_policy
        if installation_policy != OPEN_POLICY or visit.user.is_owner
        else None,
        "agents": grid_page(visit, config.agents_by_name, "agent", 50),
    }
    return Page("policies/list.html", "Rules and limits", "policies", context, ("policies/list_rows.html",))
