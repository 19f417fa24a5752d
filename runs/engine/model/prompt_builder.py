"""Builds a run's `Prompt`: its system prompt, and the tools that its model is offered."""

from handrail.wire import OfferedTool, Tool, to_json
from handrail_server.agents.definition import matcher_for
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.model.prompt import Prompt, private_to
from handrail_server.runs.engine.tools import skills
from handrail_server.runs.engine.tools.registry import BUILTINS


def prompt_for(ctx: DecisionContext) -> Prompt:
    state, origin = ctx.state, ctx.run.origin
    if origin.dynamic or ctx.created_agents:  # Not cached, because models can create any number of agents.
        ctx.add_sources_of_created_agents()
        return private_to(origin.user, _build(ctx))
    # The key must hold everything about the run that `_build`, or a built-in tool's `applies`, depends on.
    has_user = origin.user is not None
    key = (state.agent_id, origin.agent_version, origin.ancestors, origin.parent_answers, state.has_children, has_user)
    return ctx.world.cached_prompt(key, lambda: _build(ctx))


def offered_tools(ctx: DecisionContext, *, with_denied: bool = False) -> list[OfferedTool]:
    """The tools that the agent lists and the run can use. Only `with_denied` adds those that policy always denies."""
    definition, config = ctx.definition, ctx.world.config
    descriptions, wants = definition.tool_descriptions, matcher_for(definition.tools)

    def is_wanted(tool: Tool) -> bool:
        return wants(tool) and (
            with_denied or not config.always_denies(ctx.state.agent_id, ctx.run.origin.ancestors, tool)
        )

    builtins = [
        OfferedTool(
            name,
            descriptions.get(name, builtin.description) + builtin.description_suffix(ctx),
            builtin.parameters_for(ctx),
        )
        for name, builtin in BUILTINS.items()
        if is_wanted(Tool(name)) and builtin.is_offered(ctx)
    ]
    others = [*config.web_tools.values()] if definition.web else []
    others += [tool for tool in config.tools.values() if definition.allows_catalogue_tool(tool.name)]
    return builtins + [
        OfferedTool(tool.name, descriptions.get(tool.name, tool.description), config.offered_schema(tool))
        for tool in others
        if is_wanted(tool)
    ]


def _build(ctx: DecisionContext) -> Prompt:
    definition, tools = ctx.definition, offered_tools(ctx)
    settings = definition.model_settings.model_dump(exclude_none=True, exclude={"max_tokens"})
    parts = [definition.system_prompt]
    if any(tool.name == skills.SKILL.name for tool in tools):
        parts.append(skills.index_for(ctx))
    if definition.output_schema is not None:
        parts.append(
            f"Your final result must be JSON alone, and fit this JSON Schema:\n{to_json(definition.output_schema)}"
        )
    system_prompt = "\n\n".join(filter(None, parts))
    return Prompt(system_prompt, tuple(tools), definition.max_tokens, settings, definition.message_window)
