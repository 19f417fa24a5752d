"""A call's way to its tool: its arguments, its turn, policy, and a person's approval."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from handrail.wire import Tool, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.schema_checks.checker import CpuAllowance
from handrail_server.agents.tools.web_tools import FETCH
from handrail_server.policies.evaluation import (
    RESTORE_REQUIRES_APPROVAL,
    TOOL_REQUIRES_APPROVAL,
    CallsMade,
    PolicyDecision,
    evaluate,
    has_conditions,
    is_approver,
)
from handrail_server.policies.evaluation_cost import EvaluationBudget
from handrail_server.policies.schema import Layer
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.calls.exact_numbers import fit_to_schema
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import StartTask, ToolWork
from handrail_server.runs.engine.core.events import CallAdmitted, TaskSent, ToolCall, ToolCallDenied
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import Call, CallCounts, State
from handrail_server.runs.engine.core.waits import OnEarlierCall
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools.registry import BUILTINS

ASK_YOUR_PARENT = "policy lets no sub-agent here turn to a person. Ask the agent that launched you."

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def start_calls(t: DecisionContext, prompt: Prompt, unreadable: dict[str, str]) -> None:
    """Start the calls of the reply just recorded. `unreadable` says, by id, whose arguments couldn't be read."""
    in_order, first_in_line = t.definition.side_effects == "in_order", True
    budget = EvaluationBudget(t.world.limits)
    for call in t.run.calls:
        offered, tool = call.name in prompt.tools_by_name, tool_named(t, call.name)
        ordered = offered and in_order and tool.side_effect
        held, first_in_line = ordered and not first_in_line, first_in_line and not ordered
        fault = None
        if offered:
            fault = unreadable.get(call.id) or argument_errors(prompt, call.name, call.arguments, t.schema_allowance)
            fault = fault or budget.spend(t.policy_stack, tool, call.arguments, t.count_tools_called)
        ruling = check_policy(t, call) if offered and not fault and not held else None
        sent = ruling is not None and ruling.verdict == "allow" and call.name not in BUILTINS
        repeatable = sent and is_repeatable(tool, call)
        t.record(ToolCall(call.id, call.name, t.state.turn, _digest(call), offered, ordered, held, sent, repeatable))
        if sent:
            _start_task(t, t.current(call))
        elif ruling:
            dispatch(t, t.current(call), ruling)
        elif fault:
            t.give_error(call, f"{call.name} did not run: {fault}")
        elif not offered:
            _refuse_unoffered(t, prompt, call)


def start_next_ordered_call(t: DecisionContext) -> None:
    """Side effects go one at a time, and one that is denied or fails takes those behind it along."""
    while (run := t.live_run) and (line := [call for call in run.calls if call.ordered]):
        if not isinstance(line[0].on, OnEarlierCall):
            return
        if run.order_broken_at is not None and run.order_broken_at < line[0].position:
            t.give_error(line[0], f"{line[0].name} was skipped, because an earlier call was denied or failed.")
        else:
            dispatch(t, line[0])


def dispatch(t: DecisionContext, call: Call, ruling: PolicyDecision | None = None) -> None:
    """Send the call on, if the policy of this moment lets it go."""
    ruling = ruling or check_policy(t, call)
    ground = str(ruling.reasons[0])
    if ruling.verdict == "deny":
        deny(t, call, "policy", ground, "was denied by policy. Don't try it again, or another way to the same end.")
    elif ruling.verdict == "ask" and not _is_approved(t, call, ruling):
        _ask_for_approval(t, call, ruling)
    elif builtin := BUILTINS.get(call.name):
        t.record(CallAdmitted(call.id))
        builtin.call(t, t.current(call), _without_nulls(call.arguments))
    else:
        t.record(TaskSent(call.id, call.attempt + 1, is_repeatable(tool_named(t, call.name), call)))
        _start_task(t, t.current(call))


def deny(t: DecisionContext, call: Call, reason: str, by: str | None, explanation: str) -> None:
    t.record(ToolCallDenied(call.id, call.name, reason, by))
    if reason in ("policy", "child_humans"):  # What people decide is audited under their own names.
        t.audit("tool.call_denied", f"tool:{call.name}", reason=reason, by=by)
    doubt = " An earlier attempt was lost, and may have run." if call.may_have_run else ""
    t.give_error(t.current(call), f"{call.name} {explanation}{doubt}")


def check_policy(t: DecisionContext, call: Call, arguments: dict[str, Any] | None = None) -> PolicyDecision:
    call = call if arguments is None else replace(call, arguments=arguments)
    return policy_decision_in(t.state, t.world.config, call, t.calls_of_others)


def policy_decision_in(
    state: State, config: Config, call: Call, calls_of_others: Callable[[], CallCounts]
) -> PolicyDecision:
    run = state.run
    assert run
    ancestors = run.origin.ancestors
    ruling = None if call.name in BUILTINS else config.fixed_decision(state.agent_id, ancestors, call.name)
    if ruling is None:
        calls_before = partial(_calls_before, state, config, call, calls_of_others)
        ruling = evaluate(
            config.policy_stack(state.agent_id, ancestors), _tool(config, call.name), call.arguments, calls_before
        )
    is_restored = run.origin.root_run_id <= config.restored_through and not call.may_have_run
    # Being idempotent doesn't help here: the forgotten call may have had another key, or this key other arguments.
    if is_restored and ruling.verdict != "deny" and _tool(config, call.name).side_effect:
        return PolicyDecision((RESTORE_REQUIRES_APPROVAL, *ruling.reasons))
    return (
        PolicyDecision((TOOL_REQUIRES_APPROVAL, *ruling.reasons))
        if call.demands_approval and ruling.verdict == "allow"
        else ruling
    )


def _calls_before(
    state: State, config: Config, call: Call, calls_of_others: Callable[[], CallCounts], layer: Layer
) -> CallsMade:
    assert state.run
    agent_id = call_counts.agent_for(config, layer, (*state.run.origin.ancestors, state.agent_id))
    counts = Counter(call_counts.own_calls(state)) + Counter(calls_of_others().get(agent_id))
    # A call that is judged again doesn't count itself, or those of its turn that were let through after it.
    counts.subtract(other.name for other in state.run.calls if other.counted >= call.counted > 0)
    return [(_tool(config, name), count) for name, count in counts.items()]


def tool_named(t: DecisionContext, name: str) -> Tool:
    return _tool(t.world.config, name)


def _tool(config: Config, name: str) -> Tool:
    if name in BUILTINS:
        return Tool(name)
    return config.tool(name) or Tool(name, side_effect=True)  # Forgotten since it was offered.


def is_repeatable(tool: Tool, call: Call) -> bool:
    """A call that needed approval matters to someone, even if its worker declares no side effect."""
    return tool.idempotent or not (tool.side_effect or call.approval)


def argument_errors(prompt: Prompt, name: str, arguments: dict[str, Any], allowance: CpuAllowance) -> str | None:
    return prompt.faults(name, _without_nulls(arguments) if name in BUILTINS else arguments, allowance)


def with_exact_numbers(t: DecisionContext, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Takes arguments from `read_json(…, exact=True)`. See `exact_numbers`."""
    tool = t.world.prompt(t.run.prompt).tools_by_name.get(name)
    fitted: dict[str, Any] = fit_to_schema(arguments, tool.parameters if tool else {})
    return fitted


def _digest(call: Call) -> str:
    return hashlib.blake2b(_encode_sorted((call.name, call.arguments)), digest_size=6).hexdigest()


def _without_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
    """Models often fill an optional argument with null."""
    return {key: value for key, value in arguments.items() if value is not None}


def _is_approved(t: DecisionContext, call: Call, ruling: PolicyDecision) -> bool:
    if (approval := call.approval) is None or not is_approver(ruling.approvers, approval.by, approval.role):
        return False
    return ruling.valid_for is None or t.world.now < approval.at + ruling.valid_for * 1000


def _ask_for_approval(t: DecisionContext, call: Call, ruling: PolicyDecision) -> None:
    ground = str(ruling.reasons[0])
    if not t.policy_stack.may_ask_people:
        deny(t, call, "child_humans", ground, f"needs approval, and {ASK_YOUR_PARENT}")
        return
    shown = to_json(call.arguments)
    question = f"May {t.run.origin.name} call {call.name} with {shown if len(shown) <= 300 else shown[:300] + '…'}?"
    until = t.world.now + ruling.expires_after * 1000 if ruling.expires_after else None
    reason = (
        f"{ground}: {call.demands_approval}"
        if ruling.reasons[0] is TOOL_REQUIRES_APPROVAL and call.demands_approval
        else ground
    )
    fields = tool_named(t, call.name).input_schema.get("properties", {})
    unset = {key: field for key, field in fields.items() if key not in call.arguments and isinstance(field, dict)}
    if defaults := {key: field["default"] for key, field in unset.items() if "default" in field}:
        reason += f". What the call leaves out takes the tool's defaults: {to_json(defaults)[:2000]}"
    t.open_ask(call, "approval", question, until=until, reason=reason, approvers=ruling.approvers)


def _refuse_unoffered(t: DecisionContext, prompt: Prompt, call: Call) -> None:
    if (builtin := BUILTINS.get(call.name)) and builtin.applies(t) and builtin.is_forbidden(t):
        builtin.call(t, call, call.arguments)
    else:
        hint = t.suggestion(call.name, lambda: prompt.tools_by_name)
        t.give_error(call, f"no tool named {call.name} was offered.{hint}")


def _start_task(t: DecisionContext, call: Call) -> None:
    origin, approval = t.run.origin, call.approval
    valid_for = check_policy(t, call).valid_for if approval else None
    work = ToolWork(
        t.state.agent_id,
        call.arguments,
        origin.conversation_key,
        origin.metadata,
        policies=t.world.config.policies_digest,
        approved=approval is not None,
        valid_until=approval.at + valid_for * 1000 if approval and valid_for else None,
        side_effect=tool_named(t, call.name).side_effect,
        repeatable=call.repeatable,
        trace_id=origin.trace_id,
        follows_redirects=call.name != FETCH.name or not (approval or has_conditions(t.policy_stack, FETCH)),
    )
    t.effects.append(StartTask(str(TaskId.of(t.run, call)), call.name, work, origin.priority))
