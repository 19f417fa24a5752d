"""Takes a tool call from the model's reply to its tool. `calls.results` handles what comes back.

On the way, the arguments are checked against the schema, a side effect waits for the earlier ones of its turn, and
policy allows the call, denies it, or asks a person to approve it. A built-in tool then runs inside the engine. Any
call that the caller executes waits for `calls.callers` to release it. Any other call becomes a task for a worker.

While a pause holds a built-in tool's call or a caller's, that call is a task too, so it waits in the queue. No worker
takes it: when the pause is lifted, the task comes back as unsent.
"""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from handrail.wire import Tool, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.schema_checks.checker import CpuAllowance, SchemaChecker
from handrail_server.agents.tools.web_tools import FETCH
from handrail_server.policies.evaluation import (
    RESTORE_REQUIRES_APPROVAL,
    TOOL_REQUIRES_APPROVAL,
    CallsMade,
    History,
    PolicyDecision,
    TotalBefore,
    evaluate,
    for_typed_output,
    has_conditions,
)
from handrail_server.policies.evaluation_cost import EvaluationBudget
from handrail_server.policies.quorum import names_user
from handrail_server.policies.schema import USER, Layer
from handrail_server.policies.sentences import template_for
from handrail_server.policies.sources import Sources, with_current_kinds
from handrail_server.runs.engine.calls import approvals, call_counts, files, totals
from handrail_server.runs.engine.calls.exact_numbers import fit_to_schema
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import ListApprovals, StartTask, ToolWork
from handrail_server.runs.engine.core.events import CallAdmitted, TaskSent, ToolCall, ToolCallDenied
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.sources import sources_of
from handrail_server.runs.engine.core.state import Call, CallCounts, State
from handrail_server.runs.engine.core.waits import OnAsk, OnEarlierCall, OnRelease
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools.registry import BUILTINS

ASK_YOUR_PARENT = "policy lets no sub-agent here turn to a person. Ask the agent that launched you."

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def start_calls(ctx: DecisionContext, prompt: Prompt, unreadable: dict[str, str]) -> None:
    """Starts the calls of the latest reply. `unreadable` has, by call id, the errors from parsing their arguments."""
    in_order, has_ordered_call = ctx.definition.side_effects == "in_order", False
    budget = EvaluationBudget(ctx.world.limits)
    for call in ctx.run.calls:
        offered, tool = call.name in prompt.tools_by_name or call.caller_tool is not None, tool_of(ctx, call)
        ordered = offered and in_order and tool.side_effect and not call.caller_tool
        held = ordered and has_ordered_call
        has_ordered_call = has_ordered_call or ordered
        error = None
        if offered:
            error = unreadable.get(call.id) or call_errors(prompt, call, call.arguments, ctx.schema_allowance)
            error = error or files.id_error(ctx, files.named_ids(tool, call.arguments))
            error = error or budget.spend(
                ctx.policy_stack, tool, call.arguments, ctx.count_tools_called, len(ctx.state.sources)
            )
        decision = check_policy(ctx, call) if offered and not error and not held else None
        # The usual call is allowed and goes to a worker at once. One event then says both, and saves a `TaskSent`.
        sent = (
            decision is not None and decision.verdict == "allow" and call.name not in BUILTINS and not call.caller_tool
        )
        repeatable = sent and is_repeatable(tool, call)
        turn = ctx.state.turn
        ctx.record(ToolCall(call.id, call.name, turn, _digest(call), offered, ordered, held, sent, repeatable))
        if sent:
            _start_task(ctx, ctx.current(call))
        elif decision:
            authorize_and_send(ctx, ctx.current(call), decision)
        elif error:
            ctx.give_error(call, f"{call.name} did not run: {error}")
        elif not offered:
            _refuse_unoffered(ctx, prompt, call)


def start_next_ordered_call(ctx: DecisionContext) -> None:
    """Side effects run one at a time. After one is denied or fails, the later ones of its turn are skipped."""
    while (run := ctx.live_run) and (ordered := [call for call in run.calls if call.ordered]):
        if not isinstance(ordered[0].on, OnEarlierCall):
            return
        if run.order_broken_at is not None and run.order_broken_at < ordered[0].position:
            ctx.give_error(ordered[0], f"{ordered[0].name} was skipped, because an earlier call was denied or failed.")
        else:
            authorize_and_send(ctx, ordered[0])


def authorize_and_send(ctx: DecisionContext, call: Call, decision: PolicyDecision | None = None) -> None:
    """Denies the call, asks for approval, or sends it to its tool, by the policy in force now."""
    decision = decision or check_policy(ctx, call)
    cause = str(decision.reasons[0])
    if decision.verdict == "deny":
        deny(ctx, call, "policy", cause, "was denied by policy. Don't try it again, or another way to the same end.")
    elif decision.verdict == "ask" and not _is_approved(ctx, call, decision):
        ctx.return_shares(call)
        _ask_for_approval(ctx, ctx.current(call), decision)
    elif call.caller_tool and not ctx.is_paused(call.name):
        if not isinstance(call.on, OnRelease):
            ctx.record(CallAdmitted(call.id, for_caller=True))
        totals.count(ctx, call, call.caller_tool)
    elif (builtin := BUILTINS.get(call.name)) and not ctx.is_paused(call.name):
        ctx.record(CallAdmitted(call.id))
        totals.count(ctx, call, tool_of(ctx, call))
        ctx.add_sources_of_created_agents()
        builtin.call(ctx, ctx.current(call), _without_nulls(call.arguments))
    else:
        ctx.record(TaskSent(call.id, call.attempt + 1, is_repeatable(tool_of(ctx, call), call)))
        _start_task(ctx, ctx.current(call))


def deny(ctx: DecisionContext, call: Call, reason: str, by: str | None, explanation: str) -> None:
    ctx.record(ToolCallDenied(call.id, call.name, reason, by))
    if reason in ("policy", "child_humans"):  # A person's denial is audited elsewhere, under that person's name.
        ctx.audit("tool.call_denied", f"tool:{call.name}", reason=reason, by=by)
    warning = " An earlier attempt was lost, and may have run." if call.may_have_run else ""
    ctx.give_error(ctx.current(call), f"{call.name} {explanation}{warning}")


def check_policy(ctx: DecisionContext, call: Call, arguments: dict[str, Any] | None = None) -> PolicyDecision:
    """The policies' decision on the call. With `arguments`, their decision on the call as it would be with those."""
    call = call if arguments is None else replace(call, arguments=arguments)
    return policy_decision_in(
        ctx.state, ctx.world.config, call, ctx.calls_of_others, partial(totals.total_before, ctx, call)
    )


def policy_decision_in(
    state: State, config: Config, call: Call, calls_of_others: Callable[[], CallCounts], total_before: TotalBefore
) -> PolicyDecision:
    """Like `check_policy`, for callers that have a state but no `DecisionContext`."""
    run = state.run
    assert run
    ancestors = run.origin.ancestors
    decision = (
        None
        if call.caller_tool or call.name in BUILTINS
        else config.fixed_decision(state.agent_id, ancestors, call.name)
    )
    if decision is None:
        stack, tool = config.policy_stack(state.agent_id, ancestors), call.caller_tool or _tool(config, call.name)
        history = History(
            calls_made=partial(_calls_before, state, config, call, calls_of_others),
            total_before=total_before,
            sources=lambda: sources_for_policy(config, sources_of(state)),
            user=run.origin.user,
        )
        decision = evaluate(stack, tool, call.arguments, history)
        if call.caller_tool and not call.caller_tool.side_effect:
            decision = for_typed_output(decision)
    is_restored = run.origin.root_run_id <= config.restored_through and not call.may_have_run
    # A restored run may have made this call after the backup was taken. Even an idempotent tool is not safe then: that
    # call may have had another idempotency key, or this key with other arguments.
    if is_restored and decision.verdict != "deny" and (call.caller_tool or _tool(config, call.name)).side_effect:
        return PolicyDecision((RESTORE_REQUIRES_APPROVAL, *decision.reasons))
    if call.demands_approval and decision.verdict == "allow":
        return PolicyDecision((TOOL_REQUIRES_APPROVAL, *decision.reasons))
    return decision


def _calls_before(
    state: State, config: Config, call: Call, calls_of_others: Callable[[], CallCounts], layer: Layer
) -> CallsMade:
    """The calls that the layer's rules with `after_calls` count as made before this one."""
    assert state.run
    if state.run.origin.is_direct:
        return None
    agent_id = call_counts.agent_for(config, layer, (*state.run.origin.ancestors, state.agent_id))
    counts = Counter(call_counts.own_calls(state)) + Counter(calls_of_others().get(agent_id))
    # A call that is checked again counts neither itself nor the calls of its turn that were allowed after it.
    counts.subtract(other.name for other in state.run.calls if other.counted >= call.counted > 0)
    if call.caller_tool and state.run.is_served:
        # Its earlier calls were side effects, even if a read-only tool has the same name.
        return [(Tool(name, side_effect=True), count) for name, count in counts.items()]
    return [(_tool(config, name), count) for name, count in counts.items()]


def sources_for_policy(config: Config, sources: Sources) -> Sources:
    """The sources as rules read them: each tool also has the kind that it has today."""
    return with_current_kinds(sources, lambda name: Tool(name) if name in BUILTINS else config.tool(name))


def tool_of(ctx: DecisionContext, call: Call) -> Tool:
    return call.caller_tool or _tool(ctx.world.config, call.name)


def tool_named(ctx: DecisionContext, name: str) -> Tool:
    return _tool(ctx.world.config, name)


def _tool(config: Config, name: str) -> Tool:
    if name in BUILTINS:
        return Tool(name)
    # A tool that has left the catalogue since it was offered is assumed to have a side effect.
    return config.tool(name) or Tool(name, side_effect=True)


def is_repeatable(tool: Tool, call: Call) -> bool:
    """Whether a lost call is safe to send again. One that needed approval is treated as a side effect."""
    return tool.idempotent or not (tool.side_effect or call.approval)


def argument_errors(prompt: Prompt, name: str, arguments: dict[str, Any], allowance: CpuAllowance) -> str | None:
    return prompt.argument_errors(name, _without_nulls(arguments) if name in BUILTINS else arguments, allowance)


def call_errors(prompt: Prompt, call: Call, arguments: dict[str, Any], allowance: CpuAllowance) -> str | None:
    """Checks arguments for the call against its tool's schema, whoever has declared that tool."""
    if call.caller_tool:
        return SchemaChecker(call.caller_tool.input_schema).faults(arguments, allowance)
    return argument_errors(prompt, call.name, arguments, allowance)


def with_exact_numbers(ctx: DecisionContext, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Converts each `Decimal` from `read_json(…, exact=True)` to fit the tool's schema. See `exact_numbers`."""
    tool = ctx.world.prompt(ctx.run.prompt).tools_by_name.get(name)
    fitted: dict[str, Any] = fit_to_schema(arguments, tool.parameters if tool else {})
    return fitted


def _digest(call: Call) -> str:
    return hashlib.blake2b(_encode_sorted((call.name, call.arguments)), digest_size=6).hexdigest()


def _without_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
    """Models often fill an optional argument with null."""
    return {key: value for key, value in arguments.items() if value is not None}


def _is_approved(ctx: DecisionContext, call: Call, decision: PolicyDecision) -> bool:
    """Whether the call has enough approvals that have not expired, from people whom today's policy accepts."""
    return call.approval is not None and approvals.count(ctx, decision, call.all_approvals).is_met


def _ask_for_approval(ctx: DecisionContext, call: Call, decision: PolicyDecision) -> None:
    cause = str(decision.reasons[0])
    if not ctx.policy_stack.may_ask_people:
        deny(ctx, call, "child_humans", cause, f"needs approval, and {ASK_YOUR_PARENT}")
        return
    is_for_user = names_user(decision) and ctx.run.origin.user is not None
    if is_for_user:
        is_for_user = approvals.count(ctx, decision, call.all_approvals).quorum.awaits_user
    elif of_user := next((each for each in decision.reasons if each.rule and {*each.rule.approvers} == {USER}), None):
        deny(ctx, call, "policy", str(of_user), "needs the end user's confirmation, and this run has no user.")
        return
    shown = to_json(call.arguments)
    question = f"May {ctx.run.origin.name} call {call.name} with {shown if len(shown) <= 300 else shown[:300] + '…'}?"
    until = ctx.world.now + decision.expires_after * 1000 if decision.expires_after else None
    reason = cause
    if decision.reasons[0] is TOOL_REQUIRES_APPROVAL and call.demands_approval:
        reason += f": {call.demands_approval}"
    reason += "".join(f", and {other}" for other in decision.reasons[1:] if other.total or other.sources)
    fields = tool_of(ctx, call).input_schema.get("properties", {})
    unset = {key: field for key, field in fields.items() if key not in call.arguments and isinstance(field, dict)}
    if defaults := {key: field["default"] for key, field in unset.items() if "default" in field}:
        reason += f". What the call leaves out takes the tool's defaults: {to_json(defaults)[:2000]}"
    describe = template_for(decision, tool_of(ctx, call))
    ctx.open_ask(
        call,
        "approval",
        question,
        until=until,
        reason=reason,
        approvers=decision.approvers,
        describe=describe,
        audience="user" if is_for_user else None,
        sources=decision.sources,
    )
    if call.all_approvals and (standing := approvals.count(ctx, decision, call.all_approvals).approvals):
        ask = ctx.current(call).on
        assert isinstance(ask, OnAsk)
        ctx.effects.append(ListApprovals(ask.ask_id, standing))


def _refuse_unoffered(ctx: DecisionContext, prompt: Prompt, call: Call) -> None:
    if (builtin := BUILTINS.get(call.name)) and builtin.applies(ctx) and builtin.is_forbidden(ctx):
        builtin.call(ctx, call, call.arguments)  # The tool denies the call itself, and says why.
    else:
        suggestion = ctx.suggestion(call.name, lambda: prompt.tools_by_name)
        ctx.give_error(call, f"no tool named {call.name} was offered.{suggestion}")


def _start_task(ctx: DecisionContext, call: Call) -> None:
    origin, approval, tool = ctx.run.origin, call.approval, tool_of(ctx, call)
    tally = approvals.count(ctx, check_policy(ctx, call), call.all_approvals) if approval else None
    valid_until = tally.valid_until if tally else None
    if ctx.world.config.has_totals:
        totals.count(ctx, call, tool)
        valid_until = min(filter(None, (valid_until, totals.counted_until(ctx, call))), default=None)
    work = ToolWork(
        ctx.state.agent_id,
        call.arguments,
        origin.conversation_key,
        origin.metadata,
        policies=ctx.world.config.policies_digest,
        approved=approval is not None,
        approved_by=tuple(each.by for each in tally.approvals) if tally else (),
        valid_until=valid_until,
        side_effect=tool.side_effect,
        repeatable=call.repeatable,
        trace_id=origin.trace_id,
        user=origin.user,
        started_by=origin.started_by,
        follows_redirects=call.name != FETCH.name or not (approval or has_conditions(ctx.policy_stack, FETCH)),
        for_caller=call.caller_tool is not None,
        is_direct=origin.is_direct,
        files=files.resolve(ctx, files.named_ids(tool, call.arguments)) if ctx.state.has_files else (),
    )
    ctx.effects.append(StartTask(str(TaskId.of(ctx.run, call)), call.name, work, origin.priority))
