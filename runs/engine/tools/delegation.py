"""`list_agents` and `launch_agent`, and what a parent hears from its children."""

from typing import Any

from agents.config import AgentConfig
from handrail.wire import to_json
from runs.engine import events as e
from runs.engine.effects import Launch
from runs.engine.inputs import ChildEnded, ChildWaiting, Start
from runs.engine.starting import lacks_model
from runs.engine.state import Call, Ending, OnChild, Parent
from runs.engine.tools.builtin import SOME_TEXT, Builtin, parameters
from runs.engine.transition import Transition
from tenants.strict import suggest

_MAX_NAMED = 50


def note_waiting(t: Transition, input: ChildWaiting) -> None:
    call = t.run.call(input.call_id)
    if call and isinstance(call.on, OnChild):
        t.record(e.SubagentWaiting(call.id, call.on.run_id, input.waiting))


def take_report(t: Transition, input: ChildEnded) -> None:
    if call := t.run.call(input.call_id):
        give_report(t, call, input.ending, input.text)


def give_report(t: Transition, call: Call, ending: Ending, text: str) -> None:
    child = call.on
    assert isinstance(child, OnChild)
    report = {"child_id": child.child_id, "run_id": child.run_id, "name": child.name, "status": ending}
    report["output" if ending == "completed" else "error"] = t.bounded(text)
    t.give_result(call, to_json(report), is_error=ending != "completed", cut=False)


def _launchable(t: Transition) -> list[AgentConfig]:
    standing = t.standing
    return [agent for agent in t.world.config.agents_by_name.values() if not standing.deny_launch(agent.id)]


def _list(t: Transition, call: Call, arguments: dict[str, Any]) -> None:
    target = f"agent:{t.agent.id}"
    if denial := t.standing.deny_listing():
        t.record(e.SubagentListDenied(call.id, denial.reason))
        t.audit("subagent.list_denied", target, reason=denial.reason)
        t.give_error(call, f"listing agents was denied ({denial.reason}). {denial.advice}")
        return
    t.record(e.SubagentListAllowed(call.id))
    t.audit("subagent.list_allowed", target)
    t.give_result(call, to_json([{"name": a.name, "description": a.definition.description} for a in _launchable(t)]))


def _launch(t: Transition, call: Call, arguments: dict[str, Any]) -> None:
    name = str(arguments.get("agent_name", "")).strip()[:100]
    agent = t.world.config.agents_by_name.get(name)
    target = f"agent:{agent.id if agent else name}"
    if denial := t.standing.deny_launch(agent.id if agent else None):
        t.record(e.SubagentLaunchDenied(call.id, name, denial.reason))
        t.audit("subagent.launch_denied", target, target_agent_name=name, reason=denial.reason)
        hint = _suggestion(t, name) if denial.reason == "not_allowlisted" else ""
        t.give_error(call, f"launching '{name}' was denied ({denial.reason}). {denial.advice}{hint}")
    elif agent is None:
        t.give_error(call, f"there is no agent named '{name}'.{_suggestion(t, name)}")
    else:
        t.record(e.SubagentLaunchAllowed(call.id, name))
        t.audit("subagent.launch_allowed", target, target_agent_name=name)
        _start_child(t, call, agent, arguments)


def _start_child(t: Transition, call: Call, agent: AgentConfig, arguments: dict[str, Any]) -> None:
    origin, world = t.run.origin, t.world
    if world.config.model_for(agent) is None:
        t.give_error(call, lacks_model(agent))
        return
    if not world.admit_run(origin.root_run_id):
        t.give_error(call, f"too many agents are at work in this tree: {world.limits.named('live_runs_per_tree')}.")
        return
    child_id, name = world.new_id("conversation"), arguments.get("name", agent.name)
    start = Start(
        run_id=world.new_id("run"),
        text=arguments["message"],
        conversation_key=origin.conversation_key,
        trigger="subagent",
        context=arguments.get("context"),
        metadata=origin.metadata,
        name=name,
        parent=Parent(t.state.id, call.id),
        lineage=(*origin.lineage, origin.run_id),
        ancestors=(*origin.ancestors, t.state.agent_id),
    )
    t.record(e.SubagentLaunched(call.id, agent.name, child_id, start.run_id, name))
    t.effects.append(Launch(child_id, agent.id, start))


def _suggestion(t: Transition, name: str) -> str:
    return f" {suggest(name, [agent.name for agent in _launchable(t)])}" if t.standing.may_name_agents else ""


def _roll_call(t: Transition) -> str:
    if not t.standing.may_name_agents:
        return ""
    agents = _launchable(t)
    lines = [f"- {a.name}: {a.definition.description}".removesuffix(": ") for a in agents[:_MAX_NAMED]]
    if len(agents) > _MAX_NAMED:
        lines.append(f"… and {len(agents) - _MAX_NAMED} more.")
    return "\n\nAgents that you may launch:\n" + ("\n".join(lines) or "none")


LIST = Builtin(
    name="list_agents",
    description="List the agents that you may launch, and what each is for. Skip it if you know which one you need.",
    parameters=parameters({}, {}),
    call=_list,
    is_forbidden=lambda t: t.standing.deny_listing() is not None,
)

_MESSAGE = parameters({"role": {"type": "string", "enum": ["user", "assistant"]}, "content": {"type": "string"}}, {})

LAUNCH = Builtin(
    name="launch_agent",
    description=(
        "Hand a task to another agent and wait for its report. Use it for work that stands alone and suits that "
        "agent better than you; several launches in one turn run side by side. Don't delegate what you can do in a "
        "step or two. The agent sees nothing of this conversation, so tell it all that it needs."
    ),
    parameters=parameters(
        {"agent_name": SOME_TEXT, "message": {**SOME_TEXT, "description": "The task, and what to report back."}},
        {
            "context": parameters({}, {"messages": {"type": "array", "items": _MESSAGE}, "data": {"type": "object"}}),
            "name": {
                "type": "string",
                "pattern": "^[A-Za-z0-9-]{1,100}$",
                "description": "A label for this child, of letters, digits and hyphens. It doesn't choose the agent.",
            },
        },
    ),
    call=_launch,
    is_forbidden=lambda t: t.standing.deny_delegating() is not None,
    addendum=_roll_call,
)
