"""Which prompt and tools a run is offered."""

from handrail.schemas import repair
from handrail.wire import OfferedTool, Tool, to_json
from policies.calls import always_denies
from runs.engine.prompt import Prompt
from runs.engine.tools.registry import BUILTINS
from runs.engine.transition import Transition


def prompt_for(t: Transition) -> Prompt:
    origin, memo = t.run.origin, t.world.config.memo
    if origin.dynamic or t.created_agents:  # There is no end to these, so they aren't remembered.
        return _compose(t)
    key = (Prompt, t.state.agent_id, origin.agent_version, origin.ancestors, t.state.has_children)
    prompt: Prompt | None = memo.get(key)
    if prompt is None:
        prompt = memo[key] = _compose(t)
    return prompt


def _compose(t: Transition) -> Prompt:
    definition = t.definition
    reworded, standing = definition.tool_descriptions, t.standing

    def is_wanted(tool: Tool) -> bool:
        return definition.wants(tool) and not always_denies(standing, tool)

    tools = [
        OfferedTool(name, reworded.get(name, builtin.description) + builtin.addendum(t), builtin.parameters)
        for name, builtin in BUILTINS.items()
        if is_wanted(Tool(name)) and builtin.is_offered(t)
    ]
    tools += [
        OfferedTool(name, reworded.get(name, tool.description), repair(tool.input_schema))
        for name, tool in t.world.config.tools.items()
        if is_wanted(tool) and definition.norns.allows(name)
    ]
    settings = definition.model_settings.model_dump(exclude_none=True, exclude={"max_tokens"})
    parts = [definition.system_prompt]
    if definition.output_schema is not None:
        parts.append(
            f"Your final result must be JSON alone, and fit this JSON Schema:\n{to_json(definition.output_schema)}"
        )
    return Prompt(
        "\n\n".join(filter(None, parts)), tuple(tools), definition.max_tokens, settings, definition.norns.window
    )
