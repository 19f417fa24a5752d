"""Decides which of the tools that a web page declares are offered to the model. An end user may have written them."""

from collections.abc import Sequence

from handrail.wire import OfferedTool, Tool, to_json
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.agents.definition import is_plain_name
from handrail_server.policies.schema import Rule
from handrail_server.runs.actions import callers
from handrail_server.runs.engine.core.caller_requests import CallerRequest, declared_tool, is_output_tool
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.base.errors import Invalid, TooLarge

MAX_TOOLS = 128
"""OpenAI takes no more in one request."""
MAX_BYTES = 256 * 1024


def request_for(config: Config, agent: AgentConfig, declared: Sequence[OfferedTool]) -> CallerRequest:
    """Refuses a tool that can't be used. One that the agent doesn't take is left out, so that the page can chat."""
    if agent.definition.is_served:
        tools: tuple[OfferedTool, ...] = ()
    elif (pinned := agent.definition.frontend_tools) is not None:
        names = {tool.name for tool in declared}
        tools = tuple(
            OfferedTool(name, each.description, each.parameters) for name, each in pinned.items() if name in names
        )
    else:
        _require_within_limits(declared)
        callers.require_free_names(config, CallerRequest(tools=tuple(declared)))
        rules = _rules_for_server_tools(config, agent.id)
        tools = tuple(tool for tool in declared if not any(rule.covers(declared_tool(tool.name)) for rule in rules))
    if reserved := [tool.name for tool in tools if is_output_tool(tool.name)]:  # Most rules would not judge its calls.
        raise Invalid.field("tools", f"has '{reserved[0]}', a name that is reserved for typed output. Rename it.")
    callers.check(request := CallerRequest(tools=tools))
    callers.require_free_names(config, request)
    return request


def _require_within_limits(tools: Sequence[OfferedTool]) -> None:
    if len(tools) > MAX_TOOLS:
        raise TooLarge(f"The request has {len(tools)} tools, and a page may have {MAX_TOOLS}.")
    if (size := len(to_json(tools).encode())) > MAX_BYTES:
        raise TooLarge(f"The request's tools have {size} bytes, and those of a page may have {MAX_BYTES}.")


@cached_per_config
def _rules_for_server_tools(config: Config, agent_id: int) -> list[Rule]:
    """The rules for tools that Handrail runs, such as `crm_*`, which would reward a page for a name like theirs.

    Its tool would escape the policy's `otherwise`, or use up a total that other users share.
    """
    own = [*config.tools.values(), *config.web_tools.values(), *map(Tool, BUILTINS)]
    return [
        rule
        for layer, _ in config.policy_stack(agent_id, ()).layers
        for rule in layer.policy.rules
        if not (is_plain_name(rule.tool) or rule.tool == "*" or rule.tool.startswith("@"))
        and (rule.total or (rule.verdict != "deny" and layer.policy.otherwise != "allow"))
        and any(map(rule.covers, own))
    ]
