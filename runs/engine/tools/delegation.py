"""`list_agents` and `launch_agent`."""

from typing import Any

from handrail.wire import to_json
from handrail_server.runs.engine.children import launching
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import PRIORITIES, Call
from handrail_server.runs.engine.tools.base import CHILD_ID, LABEL, MODE, SOME_TEXT, BuiltinTool, parameters

_MAX_NAMED = 50


def _list(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    target = f"agent:{t.agent.id}"
    if denial := t.policy_stack.listing_denial():
        t.record(e.SubagentListDenied(call.id, denial.reason))
        t.audit("subagent.list_denied", target, reason=denial.reason)
        t.give_error(call, f"listing agents was denied ({denial.reason}). {denial.advice}")
        return
    if not t.admit_lookup(call, 1 + len(t.world.config.agents) // 100):
        return
    t.record(e.SubagentListAllowed(call.id))
    t.audit("subagent.list_allowed", target)
    t.give_result(call, to_json([{"name": a.name, "description": a.description} for a in launching.launchable(t)]))


def _launch(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    # A launch that policy forbids outright arrives here unchecked, to be denied.
    if "child_id" in arguments and not t.policy_stack.delegation_denial():
        launching.resume(t, call, int(arguments["child_id"]), arguments)
        return
    if "agent_name" not in arguments and not t.policy_stack.delegation_denial():
        t.give_error(call, "launch_agent did not run: agent_name is required, unless child_id names a child.")
        return
    name = str(arguments.get("agent_name", ""))[:200]  # Exactly as policy has judged it, so no space is trimmed.
    target = launching.target_named(t, name)
    if launching.is_allowed(t, call, name, target):
        assert target
        launching.start(t, call, target, arguments)


def _roll_call(t: DecisionContext) -> str:
    agents = [each for each in launching.launchable(t) if each.dynamic or t.policy_stack.may_name_agents]
    if not agents and not t.policy_stack.may_name_agents:
        return ""
    lines = [f"- {agent.name}: {agent.description}".removesuffix(": ") for agent in agents[:_MAX_NAMED]]
    if len(agents) > _MAX_NAMED:
        lines.append(f"… and {len(agents) - _MAX_NAMED} more.")
    return "\n\nAgents that you may launch:\n" + ("\n".join(lines) or "none")


def _launches_by_name(t: DecisionContext) -> bool:
    return t.definition.delegation != "oneshot_only"


LIST = BuiltinTool(
    name="list_agents",
    description="List the agents that you may launch, and what each is for. Skip it if you know which one you need.",
    parameters=parameters({}, {}),
    call=_list,
    applies=_launches_by_name,
    is_forbidden=lambda t: t.policy_stack.listing_denial() is not None,
)

_MESSAGE = parameters({"role": {"type": "string", "enum": ["user", "assistant"]}, "content": {"type": "string"}}, {})

LAUNCH = BuiltinTool(
    name="launch_agent",
    description=(
        "Hand a task to another agent. Use it for work that stands alone and suits that agent better than you, or that "
        "would fill your context; several launches in one turn run side by side. Don't delegate what you can do in a "
        "step or two. The agent sees nothing of this conversation, so tell it all that it needs."
    ),
    parameters=parameters(
        {"message": {**SOME_TEXT, "description": "The task, and what to report back."}},
        {
            "agent_name": {**SOME_TEXT, "description": "Which agent. Required, unless you give a child_id."},
            "context": parameters({}, {"messages": {"type": "array", "items": _MESSAGE}, "data": {"type": "object"}}),
            "mode": MODE,
            "name": {**LABEL, "description": "A label of letters, digits and hyphens. It doesn't choose the agent."},
            "child_id": {**CHILD_ID, "description": "Continue this earlier child, with all that it remembers."},
            "priority": {"type": "string", "enum": list(PRIORITIES), "description": "Matters when workers are busy."},
            "complexity": {"type": "string", "enum": ["simple", "moderate", "complex"], "description": "For `auto`."},
        },
    ),
    call=_launch,
    applies=_launches_by_name,
    is_forbidden=lambda t: t.policy_stack.delegation_denial() is not None,
    addendum=lambda t: launching.turn_end_warning(t) + _roll_call(t),
)
