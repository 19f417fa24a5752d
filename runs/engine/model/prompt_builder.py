"""Which prompt and tools a run is offered."""

from handrail.wire import OfferedTool, Tool, to_json
from handrail_server.agents.definition import matcher_for
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools import skills
from handrail_server.runs.engine.tools.registry import BUILTINS


def prompt_for(t: DecisionContext) -> Prompt:
    origin, memo = t.run.origin, t.world.config.memo
    if origin.dynamic or t.created_agents:  # There is no end to these, so they aren't remembered.
        return _compose(t)
    key = (
        Prompt,
        t.state.agent_id,
        origin.agent_version,
        origin.ancestors,
        origin.parent_answers,
        t.state.has_children,
    )
    prompt: Prompt | None = memo.get(key)
    if prompt is None:
        prompt = memo[key] = _compose(t)
    return prompt


def offered_tools(t: DecisionContext) -> list[OfferedTool]:
    definition, config = t.definition, t.world.config
    reworded, wants = definition.tool_descriptions, matcher_for(definition.tools)

    def is_wanted(tool: Tool) -> bool:
        return wants(tool) and not config.always_denies(t.state.agent_id, t.run.origin.ancestors, tool)

    builtins = [
        OfferedTool(name, reworded.get(name, builtin.description) + builtin.addendum(t), builtin.parameters)
        for name, builtin in BUILTINS.items()
        if is_wanted(Tool(name)) and builtin.is_offered(t)
    ]
    others = [*config.web_tools.values()] if definition.web else []
    others += [tool for tool in config.tools.values() if definition.allows_catalogue_tool(tool.name)]
    return builtins + [
        OfferedTool(tool.name, reworded.get(tool.name, tool.description), config.offered_schema(tool))
        for tool in others
        if is_wanted(tool)
    ]


def _compose(t: DecisionContext) -> Prompt:
    definition, tools = t.definition, offered_tools(t)
    settings = definition.model_settings.model_dump(exclude_none=True, exclude={"max_tokens"})
    parts = [definition.system_prompt]
    if any(tool.name == skills.SKILL.name for tool in tools):
        parts.append(skills.index_for(t))
    if definition.output_schema is not None:
        parts.append(
            f"Your final result must be JSON alone, and fit this JSON Schema:\n{to_json(definition.output_schema)}"
        )
    window = definition.message_window
    return Prompt("\n\n".join(filter(None, parts)), tuple(tools), definition.max_tokens, settings, window)
