"""Which prompt and tools a run is offered."""

from typing import Any

from handrail.tool_schemas import repair_schema
from handrail.wire import OfferedTool, Tool, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import matcher_for
from handrail_server.policies.evaluation import always_denies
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
    reworded, policy_stack, wants = definition.tool_descriptions, t.policy_stack, matcher_for(definition.tools)
    # A catalogue may have thousands of tools, and some runs are offered theirs anew at every step.
    denied: dict[str, bool] = config.memo.setdefault((always_denies, t.state.agent_id, t.run.origin.ancestors), {})

    def is_wanted(tool: Tool) -> bool:
        if not wants(tool):
            return False
        if tool.name not in denied:
            denied[tool.name] = always_denies(policy_stack, tool)
        return not denied[tool.name]

    builtins = [
        OfferedTool(name, reworded.get(name, builtin.description) + builtin.addendum(t), builtin.parameters)
        for name, builtin in BUILTINS.items()
        if is_wanted(Tool(name)) and builtin.is_offered(t)
    ]
    others = [*config.web_tools.values()] if definition.web else []
    others += [tool for tool in config.tools.values() if definition.allows_catalogue_tool(tool.name)]
    return builtins + [
        OfferedTool(tool.name, reworded.get(tool.name, tool.description), _parameters(config, tool))
        for tool in others
        if is_wanted(tool)
    ]


def _parameters(config: Config, tool: Tool) -> dict[str, Any]:
    parameters: dict[str, Any] | None = config.memo.get(key := (repair_schema, tool.name))
    if parameters is None:
        parameters = config.memo[key] = repair_schema(tool.input_schema)
    return parameters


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
