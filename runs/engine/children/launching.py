"""Starting a child's run, for every tool that does: the policy, the limits, and whether to wait."""

from dataclasses import dataclass
from typing import Any, Literal

from handrail.tracing import TraceParent
from handrail.wire import Tool
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.policies.evaluation import always_denies, evaluate
from handrail_server.policies.stack import Denial
from handrail_server.runs.engine.children import reports
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import LaunchChild, SendInput
from handrail_server.runs.engine.core.ids import span_id
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.run_start import missing_model_error
from handrail_server.runs.engine.core.state import PRIORITIES, Call, ChildReport, DynamicAgent, State

BEING_CANCELLED = "child {} is being cancelled. You can continue it once its report has come."

_ANSWER = Tool("answer_agent")


@dataclass(frozen=True)
class Target:
    """An agent that can be launched. One that a model created runs as its creator, with a prompt of its own."""

    agent: AgentConfig
    dynamic: DynamicAgent | None = None

    @property
    def name(self) -> str:
        return self.dynamic.name if self.dynamic else self.agent.name

    @property
    def description(self) -> str:
        return self.dynamic.description if self.dynamic else self.agent.definition.description


def target_named(t: DecisionContext, name: str) -> Target | None:
    return _target(t, name, t.created_agents)


def known_targets(t: DecisionContext) -> dict[str, Target]:
    created = t.created_agents
    names = (*t.world.config.agents_by_name, *created)
    return {name: target for name in names if (target := _target(t, name, created))}


def _target(t: DecisionContext, name: str, created: dict[str, DynamicAgent]) -> Target | None:
    """A created agent never stands in for a stored one that the run may launch."""
    stored, made = t.world.config.agents_by_name.get(name), created.get(name)
    if made and (stored is None or t.policy_stack.launch_denial(stored.id)):
        return Target(t.world.config.agents[made.creator_id], made)
    return Target(stored) if stored else None


def turn_end_warning(t: DecisionContext) -> str:
    cancels = t.definition.children.at_turn_end == "cancel"
    return " Children that are still at work when you end your turn are cancelled." if cancels else ""


def launchable(t: DecisionContext) -> list[Target]:
    policy_stack = t.policy_stack
    working = (each for each in known_targets(t).values() if not each.agent.removed)
    return [each for each in working if each.dynamic or not policy_stack.launch_denial(each.agent.id)]


def is_allowed(t: DecisionContext, call: Call, name: str, target: Target | None) -> bool:
    """Records the decision. If the answer is no, the call has its error."""
    policy_stack, subject = t.policy_stack, f"agent:{target.agent.id if target and not target.dynamic else name}"
    denial: Denial | None
    if target and target.dynamic:  # An allowlist names stored agents, and says nothing about these.
        denial = policy_stack.delegation_denial()
    else:
        denial = policy_stack.launch_denial(target.agent.id if target else None)
    if denial:
        t.record(e.SubagentLaunchDenied(call.id, name, denial.reason))
        t.audit("subagent.launch_denied", subject, target_agent_name=name, reason=denial.reason)
        hint = _suggestion(t, name) if denial.reason == "not_allowlisted" else ""
        t.give_error(call, f"launching '{name}' was denied ({denial.reason}). {denial.advice}{hint}")
    elif target is None:
        t.give_error(call, f"there is no agent named '{name}'.{_suggestion(t, name)}")
    else:
        t.record(e.SubagentLaunchAllowed(call.id, name))
        t.audit("subagent.launch_allowed", subject, target_agent_name=name)
    return target is not None and denial is None


def resume(t: DecisionContext, call: Call, child_id: int, arguments: dict[str, Any]) -> None:
    """Give a child that has stopped another run, with its whole history. It is never silently started afresh."""
    if reports.find_child(t, child_id) is None:
        return t.give_error(call, reports.NO_SUCH_CHILD.format(child_id))
    if t.is_being_cancelled(child_id):
        return t.give_error(call, BEING_CANCELLED.format(child_id))
    if child_id in t.run.children:
        return t.give_error(call, f"child {child_id} is busy. Use send to tell it more, or wait_agents to wait for it.")
    child = reports.child_state(t, child_id)
    assert child
    assert child.run
    made = child.run.origin.dynamic
    target = Target(t.world.config.agents[child.agent_id], made)
    if child.closed or (made and made.one_shot):
        why = "has finished for good" if child.closed else "was made for one task"
        return t.give_error(call, f"child {child_id} {why}. Launch a new one.")
    if target.agent.removed or (made and t.created_agents.get(made.name) != made):
        return t.give_error(call, f"the agent '{target.name}' of child {child_id} was removed.")
    if arguments.get("agent_name", target.name) != target.name:
        return t.give_error(call, f"child {child_id} is the agent '{target.name}'. Name that, or leave child_id out.")
    if call.name != "launch_agent" and _may_be_gated(t, {"agent_name": target.name, "child_id": child_id, **arguments}):
        return t.give_error(call, f"child {child_id} has stopped, and policy has rules on launches. Use launch_agent.")
    if is_allowed(t, call, target.name, target):
        start(t, call, target, {"name": child.run.origin.name, **arguments}, child)
    return None


def start(
    t: DecisionContext, call: Call, target: Target, arguments: dict[str, Any], child: State | None = None
) -> None:
    origin, world = t.run.origin, t.world
    if not arguments["message"].strip():
        return t.give_error(call, f"{call.name} did not run: the message is blank.")
    if target.agent.removed:
        return t.give_error(call, f"'{target.name}' takes no work, because the agent that made it was removed.")
    if not target.dynamic and world.config.model_for(target.agent) is None:
        return t.give_error(call, missing_model_error(target.agent))
    # The child's prompt is composed from the whole catalogue: once for a stored agent, and each time for a created one.
    is_new = target.dynamic or target.agent.id not in t.launched
    if is_new and (lookups := len(world.config.tools) // 500) and not t.admit_lookup(call, lookups):
        return None
    if not target.dynamic:
        t.launched.add(target.agent.id)
    if limit := world.admit_run(origin.root_run_id):
        return t.give_error(call, f"this tree has too many runs: {world.limits.describe(limit)}.")
    child_id, name = child.id if child else world.new_id("conversation"), arguments.get("name", target.name)
    begin = StartRun(
        run_id=world.new_id("run"),
        text=arguments["message"],
        conversation_key=origin.conversation_key,
        trigger="subagent",
        context=arguments.get("context"),
        metadata=origin.metadata,
        limits=origin.limits,
        trace=TraceParent(origin.trace_id, span_id(origin.trace_id, origin.run_id, call.id)),
        name=name,
        root_id=origin.root_id,
        parent_id=t.state.id,
        lineage=(*origin.lineage, origin.run_id),
        ancestors=(*origin.ancestors, t.state.agent_id),
        priority=PRIORITIES.get(arguments.get("priority", ""), origin.priority),
        cancel_grace=t.definition.children.cancel_grace_seconds,
        parent_answers=t.definition.wants(_ANSWER) and not always_denies(t.policy_stack, _ANSWER),
        dynamic=target.dynamic,
    )
    mode = _mode(target, arguments)
    t.record(e.SubagentLaunched(call.id, target.name, child_id, begin.run_id, name, mode))
    t.effects.append(SendInput(child_id, begin) if child else LaunchChild(child_id, target.agent.id, begin))
    if mode == "background":
        reports.give(t, t.current(call), ChildReport(child_id, begin.run_id, name, "running"))
    return None


def _may_be_gated(t: DecisionContext, launch: dict[str, Any]) -> bool:
    """Waking a child is a launch too, and must be no way around a rule on those, however many it would allow first."""
    tool = Tool("launch_agent")
    return any(evaluate(t.policy_stack, tool, launch, made).verdict != "allow" for made in ([], [(tool, 2**63)]))


def _mode(target: Target, arguments: dict[str, Any]) -> Literal["sync", "background"]:
    mode = arguments.get("mode", "sync")
    if mode == "auto":
        preferred = None if target.dynamic else target.agent.definition.as_child.preferred_mode
        mode = preferred or ("sync" if arguments.get("complexity") == "simple" else "background")
    return "sync" if mode == "sync" else "background"


def _suggestion(t: DecisionContext, name: str) -> str:
    return t.suggestion(name, lambda: [each.name for each in launchable(t)]) if t.policy_stack.may_name_agents else ""
