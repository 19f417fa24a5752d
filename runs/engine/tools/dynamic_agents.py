"""`create_agent`, `remove_agent` and `delegate`: agents that a model makes up."""

from typing import Any

from handrail.wire import Tool
from handrail_server.agents.definition import NEVER_PASSED_ON, matcher_for
from handrail_server.runs.engine.children import launching
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import StorePrompt
from handrail_server.runs.engine.core.state import Call, DynamicAgent
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools.base import LABEL, MODE, SOME_TEXT, BuiltinTool, parameters


def _create(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    name, limit = arguments["name"], t.definition.dynamic.max_agents
    if denial := t.policy_stack.delegation_denial():
        t.give_error(call, f"creating agents was denied ({denial.reason}). {denial.advice}")
    elif (taken := launching.target_named(t, name)) and (
        taken.dynamic or not t.policy_stack.launch_denial(taken.agent.id)
    ):
        t.give_error(call, f"there is already an agent named '{name}'. Launch that, or choose another name.")
    elif limit is not None and len(t.created_agents) >= limit:
        t.give_error(call, f"this conversation may have {limit} created agents at most. Reuse or remove one.")
    elif made := _make(t, call, arguments, one_shot=False):
        t.register(name, made)
        t.give_result(call, f"Created '{name}'. Give it work with launch_agent.")


def _remove(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if (name := arguments["name"]) in t.created_agents:
        t.register(name, None)
        t.give_result(call, f"Removed '{name}'. Runs of it that are under way go on.")
    else:
        t.give_error(call, f"no agent named '{name}' was created here.{t.suggestion(name, lambda: t.created_agents)}")


def _delegate(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if t.policy_stack.delegation_denial():  # The arguments are then unchecked.
        launching.is_allowed(t, call, str(arguments.get("name", ""))[:100], None)
    elif made := _make(t, call, arguments, one_shot=True):
        target = launching.Target(t.agent, made)
        if launching.is_allowed(t, call, made.name, target):
            launching.start(t, call, target, arguments)


def _make(t: DecisionContext, call: Call, arguments: dict[str, Any], *, one_shot: bool) -> DynamicAgent | None:
    """None if the call got an error."""
    models, model = t.definition.dynamic.allowed_models, arguments.get("model")
    if model is not None and model not in models:
        hint = t.suggestion(model, lambda: models)
        t.give_error(call, f"the model '{model}' is not allowed. Leave it out to use yours.{hint}")
        return None
    if (lookups := len(t.world.config.tools) // 500) and not t.admit_lookup(call, lookups):
        return None
    allowed = dict.fromkeys(_passable(t, list(t.world.prompt(t.run.prompt).tools_by_name)))
    tools = tuple(dict.fromkeys(arguments.get("tools", allowed)))
    if refused := [tool for tool in tools if tool not in allowed]:
        hint = t.suggestion(refused[0], lambda: allowed)
        t.give_error(call, f"you can't pass on the tool '{refused[0][:100]}'.{hint}")
        return None
    instructions = Prompt(arguments["instructions"], ())
    t.effects.append(StorePrompt(instructions))
    return DynamicAgent(
        name=arguments["name"],
        description=arguments.get("description", ""),
        instructions=instructions.digest,
        model=model or t.run.origin.model,
        tools=tools,
        creator_id=t.state.agent_id,
        creator_version=t.run.origin.agent_version,
        one_shot=one_shot,
    )


def _passable(t: DecisionContext, own_tools: list[str]) -> list[str]:
    is_allowed, catalogue = matcher_for(t.definition.dynamic.allowed_tools), t.world.config.tools
    tools = (catalogue.get(name) or Tool(name) for name in own_tools if name not in NEVER_PASSED_ON)
    return [tool.name for tool in tools if is_allowed(tool)]


def _choices(t: DecisionContext) -> str:
    rules = t.definition.dynamic
    models = (
        f"It may use the models {', '.join(rules.allowed_models)}." if rules.allowed_models else "It uses your model."
    )
    if not rules.allowed_tools:
        return f"\n\n{models} It can have no tools."
    return f"\n\n{models} It may have those of your own tools that match: {', '.join(rules.allowed_tools)}."


def _cannot_delegate(t: DecisionContext) -> bool:
    return t.policy_stack.delegation_denial() is not None


_INSTRUCTIONS = {**SOME_TEXT, "description": "Its system prompt: who it is, how it works, and what it returns."}
_EQUIPMENT = {
    "model": SOME_TEXT,
    "tools": {"type": "array", "items": SOME_TEXT, "description": "Leave it out for all that it may have."},
}

CREATE = BuiltinTool(
    name="create_agent",
    description=(
        "Define a new agent for this conversation, which launch_agent can then launch any number of times. Use it for "
        "a role that you will need again and that no listed agent fills. It starts no work. Don't use it for a task "
        "that you can do yourself in a step or two."
    ),
    parameters=parameters(
        {"name": LABEL, "description": {**SOME_TEXT, "maxLength": 500}, "instructions": _INSTRUCTIONS}, _EQUIPMENT
    ),
    call=_create,
    applies=lambda t: t.definition.creates_agents and not _cannot_delegate(t),
    addendum=_choices,
)

REMOVE = BuiltinTool(
    name="remove_agent",
    description=(
        "Remove an agent that was created in this conversation, to free its name or make room for another. Don't use "
        "it to stop a child."
    ),
    parameters=parameters({"name": LABEL}, {}),
    call=_remove,
    applies=CREATE.applies,
)

DELEGATE = BuiltinTool(
    name="delegate",
    description=(
        "Make an agent for one task, and run it. Use it for a piece of work that stands alone, needs its own "
        "instructions, and won't come up again. Don't use it for what you can do in a step or two. The agent sees "
        "nothing of this conversation, and can't be continued."
    ),
    parameters=parameters(
        {"name": LABEL, "instructions": _INSTRUCTIONS, "message": SOME_TEXT}, {**_EQUIPMENT, "mode": MODE}
    ),
    call=_delegate,
    applies=lambda t: t.definition.delegation in ("persisted_and_oneshot", "oneshot_only"),
    is_forbidden=_cannot_delegate,
    addendum=lambda t: launching.turn_end_warning(t) + _choices(t),
)
