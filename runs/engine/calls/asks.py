"""Closes asks: questions, approvals and lost calls. An ask ends with a person's decision, or at its deadline."""

from typing import Any

from handrail.wire import to_json
from handrail_server.policies.evaluation import PolicyDecision
from handrail_server.policies.evaluation_cost import EvaluationBudget
from handrail_server.policies.quorum import END_USER, Approver, Quorum, with_end_user, without_user
from handrail_server.policies.sentences import template_for
from handrail_server.runs.engine.calls import approvals, dispatch, files
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import DescribeAsk, ListApprovals, MoveAskDeadline
from handrail_server.runs.engine.core.events import CallApproved, CallPartlyApproved, DeadlinesMoved
from handrail_server.runs.engine.core.inputs import ResolveAsk
from handrail_server.runs.engine.core.state import Approval, Call
from handrail_server.runs.engine.core.waits import OnAsk, OnLimit
from handrail_server.runs.engine.limits import usage_limits
from handrail_server.runs.engine.model import results as model_results
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid
from handrail_server.tenants.base.schemas import changed_keys


def resolve(ctx: DecisionContext, input: ResolveAsk) -> None:
    """Applies a person's decision to the ask. Raises a `RequestError` if that decision is not possible or allowed."""
    if input.role == END_USER.role:
        _require_confirmation(ctx, input)
    if input.files and ctx.run.ask_id == input.ask_id:
        raise Invalid.field("files", "can't be given: no model reads the answer to this ask")
    if isinstance(held := ctx.run.held, OnLimit) and held.ask_id == input.ask_id:
        ctx.require_resumable()
        usage_limits.resolve_ask(ctx, held, input)
        return
    if ctx.run.ask_id == input.ask_id:
        ctx.require_resumable()
        model_results.resolve_lost_agent_ask(ctx, input)
        return
    found = [(call, call.on) for call in ctx.run.calls if isinstance(call.on, OnAsk) and call.on.ask_id == input.ask_id]
    if not found:
        raise Conflict(f"Ask {input.ask_id} is no longer open.")
    ((call, ask),) = found
    ctx.require_resumable()
    if ask.until is not None and ask.until <= ctx.world.now:
        raise Conflict(f"Ask {ask.ask_id} has expired.", status="expired")
    if ask.kind == "question":
        _answer_question(ctx, call, ask, input)
    else:
        _decide_call(ctx, call, ask, input)
    ctx.add_files_of_answer(input.files, input.by)


def move_deadlines(ctx: DecisionContext, by_ms: int) -> None:
    """Nobody can answer while a tenant is suspended, so that time doesn't count against any deadline."""
    if (run := ctx.live_run) and (any(call.deadline for call in run.calls) or (run.caller and run.caller.until)):
        ctx.record(DeadlinesMoved(by_ms))
        asks = (call.on for call in ctx.run.calls if isinstance(call.on, OnAsk))
        ctx.effects += [MoveAskDeadline(ask.ask_id, ask.until) for ask in asks if ask.until]


def expire_due(ctx: DecisionContext) -> None:
    for call in ctx.run.calls:
        if isinstance(ask := call.on, OnAsk) and ask.until is not None and ask.until <= ctx.world.now:
            call = ctx.close_ask(call, "expired")
            if ask.kind == "question":
                ctx.give_result(call, "Nobody answered in time. Go on without an answer.")
            else:
                dispatch.deny(ctx, call, "expired", None, "was denied, because nobody approved it in time.")


def _require_confirmation(ctx: DecisionContext, input: ResolveAsk) -> None:
    """An end user only approves or denies an approval as it is. Whether its rules name them is checked later."""
    kinds = [call.on.kind for call in ctx.run.calls if isinstance(call.on, OnAsk) and call.on.ask_id == input.ask_id]
    if kinds != ["approval"] or ctx.run.origin.user is None or input.arguments is not None:
        raise Forbidden("An end user can only confirm or decline a call of their own run, with its own arguments.")


def _answer_question(ctx: DecisionContext, call: Call, ask: OnAsk, input: ResolveAsk) -> None:
    if input.outcome == "cancelled":
        ctx.give_result(ctx.close_ask(call, "cancelled", input.by), "The user chose not to answer. Go on without it.")
        return
    if input.outcome != "answered":
        raise Conflict(f"Ask {ask.ask_id} is a question. It takes an answer, and can't be {input.outcome}.")
    text = _matching_choice(input.text or "", ask.choices) if ask.choices else input.text or ""
    ctx.give_result(ctx.close_ask(call, "answered", input.by, text, input.on_behalf_of), text)


def _decide_call(ctx: DecisionContext, call: Call, ask: OnAsk, input: ResolveAsk) -> None:
    """Resolves an approval or a lost call. An answer to a lost call is the result that a person found out."""
    if ask.kind == "approval" and input.outcome == "answered":
        raise Conflict(f"Ask {ask.ask_id} is an approval. It is approved or denied, and text doesn't settle it.")
    decision = dispatch.check_policy(ctx, call)
    if ask.kind == "lost_call":
        decision = without_user(decision)
    if input.outcome == "approved":
        _approve(ctx, call, ask, decision, input)
        return
    quorum = approvals.count_for_ask(ctx, call, decision).quorum
    # If staff can't approve, an admin can end the ask, so that the run doesn't wait for ever. That includes an ask for
    # the end user, who may never return.
    if not quorum.names(_approver(input)) and not (
        input.role == "admin" and quorum.is_out_of_reach(ctx.world.possible_approvers())
    ):
        raise _not_an_approver(quorum)
    call = ctx.close_ask(call, input.outcome, input.by, input.text, input.on_behalf_of)
    said = f" They said: {input.text}" if input.text else ""
    if input.outcome == "answered":
        ctx.give_result(call, input.text or "")
    elif ask.kind == "approval":
        who = "declined by the user" if input.role == END_USER.role else "denied by a person"
        dispatch.deny(ctx, call, "person", input.by, f"was {who}.{said}")
    else:
        ctx.give_error(call, f"{call.name} may have run, and a person chose not to run it again.{said}")


def _approve(ctx: DecisionContext, call: Call, ask: OnAsk, decision: PolicyDecision, input: ResolveAsk) -> None:
    """Adds one person's approval. The ask closes once every matching rule is satisfied."""
    approver, is_rerun = _approver(input), ask.kind == "lost_call"
    before = approvals.count_for_ask(ctx, call, decision)
    _require_may_approve(before.quorum, approver)
    earlier, note = before.approvals, None
    if (edited := _validated_edit(ctx, call, input)) is not None:
        decision, earlier = dispatch.check_policy(ctx, call, edited), ()
        _require_may_approve(approvals.count(ctx, decision, ()).quorum, approver)
        note = " ".join(filter(None, (call.note, _describe_edit(call.arguments, edited))))
        ctx.effects.append(DescribeAsk(ask.ask_id, template_for(decision, dispatch.tool_of(ctx, call))))
    elif before.quorum.is_repeat(approver):
        raise Conflict(
            f"You have already approved ask {ask.ask_id}, in person or with a key. It needs {before.quorum}.",
            status="open",
        )
    approval = Approval(input.by, input.role, ctx.world.now, approver.person, input.key_id)
    given = (*(each for each in earlier if approvals.as_approver(each) != approver), approval)
    after = approvals.count(ctx, decision, given)
    # Nobody else needs to look at a call that policy has come to deny.
    is_last = decision.verdict == "deny" or after.is_met
    if edited is not None and not is_last and after.quorum.is_out_of_reach(_candidates(ctx)):
        advice = "Approve the call as it is, or deny it and give the change as the reason"
        raise Invalid.field("arguments", f"would need {after.quorum}, and too few of them can approve. {advice}")
    if not is_last or len(given) > 1 or approvals.given_for_ask(call):
        ctx.effects.append(ListApprovals(ask.ask_id, given))
    if is_last:
        ctx.close_ask(call, "approved", input.by, input.text, input.on_behalf_of, edited)
        if not is_rerun:  # Agreeing to rerun a lost call does not approve it, so policy is checked again.
            ctx.record(CallApproved(call.id, approval, edited, note, given if len(given) > 1 else ()))
    else:
        ctx.record(CallPartlyApproved(call.id, ask.ask_id, given, is_rerun, edited, note))
        if edited is None:
            return
        # The others may still be looking at the old arguments, so their approval must not reach the new ones.
        ctx.close_ask(call, "superseded", input.by, None, input.on_behalf_of, edited)
    dispatch.authorize_and_send(ctx, ctx.current(call))


def _candidates(ctx: DecisionContext) -> list[Approver]:
    return with_end_user(ctx.world.possible_approvers(), ctx.run.origin.user)


def _approver(input: ResolveAsk) -> Approver:
    return Approver(input.by, input.role, input.person or input.by, input.key_id)


def _require_may_approve(quorum: Quorum, approver: Approver) -> None:
    if approver.person in quorum.excluded:
        raise Forbidden(
            "Policy lets nobody approve their own request. You started, forked, retried or steered this run or one "
            "above it: in person, with a key, or through a schedule or a hook. Someone else must approve."
        )
    if not quorum.names(approver):
        raise _not_an_approver(quorum)


def _not_an_approver(quorum: Quorum) -> Forbidden:
    return Forbidden(f"Policy names who decides this call: {quorum}.")


def _validated_edit(ctx: DecisionContext, call: Call, input: ResolveAsk) -> dict[str, Any] | None:
    """The arguments that the approver wants instead, after the same checks as a model's. None if unchanged."""
    if input.arguments is None:
        return None
    if not _changed_arguments(call.arguments, edited := dispatch.with_exact_numbers(ctx, call.name, input.arguments)):
        return None
    if call.may_have_run:
        raise Invalid.field("arguments", "can't be changed: the call may have run, and keeps its idempotency key")
    if error := dispatch.call_errors(ctx.world.prompt(ctx.run.prompt), call, edited, ctx.schema_allowance):
        raise Invalid.field("arguments", error)
    tool = dispatch.tool_of(ctx, call)
    if error := files.id_error(ctx, files.named_ids(tool, edited)):
        raise Invalid.field("arguments", error)
    if error := EvaluationBudget(ctx.world.limits).spend(ctx.policy_stack, tool, edited, ctx.count_tools_called):
        raise Invalid.field("arguments", error)
    decision = dispatch.check_policy(ctx, call, edited)
    if decision.verdict == "deny":
        raise Invalid.field("arguments", f"would be denied by {decision.reasons[0]}")
    return edited


def _changed_arguments(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys([*changed_keys(before, after), *sorted(before.keys() ^ after.keys())]))


def _describe_edit(before: dict[str, Any], after: dict[str, Any]) -> str:
    changes = (
        f"{key} is now {to_json(after[key])}" if key in after else f"{key} was removed"
        for key in _changed_arguments(before, after)
    )
    return f"A person changed the arguments before this call ran: {'; '.join(changes)}."


def _matching_choice(answer: str, choices: tuple[str, ...]) -> str:
    """Case and outer spaces don't matter, as long as only one choice fits."""
    if answer in choices:
        return answer
    fitting = [choice for choice in choices if choice.strip().casefold() == answer.strip().casefold()]
    if len(fitting) != 1:
        raise Invalid.field("answer", f"must be one of the choices: {', '.join(choices)}")
    return fitting[0]
