"""How an ask ends: by a person's decision, or by its deadline."""

from typing import Any

from handrail.wire import to_json
from handrail_server.policies.evaluation import is_approver
from handrail_server.policies.evaluation_cost import EvaluationBudget
from handrail_server.runs.engine.calls import dispatch as call_dispatch
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import MoveAskDeadline
from handrail_server.runs.engine.core.events import CallApproved, DeadlinesMoved
from handrail_server.runs.engine.core.inputs import ResolveAsk
from handrail_server.runs.engine.core.state import Approval, Call, deadline_of
from handrail_server.runs.engine.core.waits import OnAsk, OnLimit
from handrail_server.runs.engine.limits import usage_limits
from handrail_server.runs.engine.model import requests as model_requests
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid
from handrail_server.tenants.base.schemas import changed_keys


def settle(t: DecisionContext, input: ResolveAsk) -> None:
    if isinstance(held := t.run.held, OnLimit) and held.ask_id == input.ask_id:
        t.require_resumable()
        usage_limits.settle(t, held, input)
        return
    if t.run.ask_id == input.ask_id:
        t.require_resumable()
        model_requests.settle_lost_agent(t, input)
        return
    found = [(call, call.on) for call in t.run.calls if isinstance(call.on, OnAsk) and call.on.ask_id == input.ask_id]
    if not found:
        raise Conflict(f"Ask {input.ask_id} is no longer open.")
    ((call, ask),) = found
    t.require_resumable()
    if ask.until is not None and ask.until <= t.world.now:
        raise Conflict(f"Ask {ask.ask_id} has expired.", status="expired")
    if ask.kind == "question":
        _answer(t, call, ask, input)
    else:
        _decide_call(t, call, ask, input)


def move_deadlines(t: DecisionContext, by_ms: int) -> None:
    if by_ms and (run := t.live_run) and any(map(deadline_of, run.calls)):
        t.record(DeadlinesMoved(by_ms))
        asks = (call.on for call in t.run.calls if isinstance(call.on, OnAsk))
        t.effects += [MoveAskDeadline(ask.ask_id, ask.until) for ask in asks if ask.until]


def expire_due(t: DecisionContext) -> None:
    for call in t.run.calls:
        if isinstance(ask := call.on, OnAsk) and ask.until is not None and ask.until <= t.world.now:
            call = t.close_ask(call, "expired")
            if ask.kind == "question":
                t.give_result(call, "Nobody answered in time. Go on without an answer.")
            else:
                call_dispatch.deny(t, call, "expired", None, "was denied, because nobody approved it in time.")


def _answer(t: DecisionContext, call: Call, ask: OnAsk, input: ResolveAsk) -> None:
    if input.outcome != "answered":
        raise Conflict(f"Ask {ask.ask_id} is a question. It takes an answer, and can't be {input.outcome}.")
    text = _choice(input.text or "", ask.choices) if ask.choices else input.text or ""
    t.give_result(t.close_ask(call, "answered", input.by, text, input.on_behalf_of), text)


def _decide_call(t: DecisionContext, call: Call, ask: OnAsk, input: ResolveAsk) -> None:
    if ask.kind == "approval" and input.outcome == "answered":
        raise Conflict(f"Ask {ask.ask_id} is an approval. It is approved or denied, and text doesn't settle it.")
    _require_approver(call_dispatch.check_policy(t, call).approvers, input)
    edited = _checked_edit(t, call, input)
    call = t.close_ask(call, input.outcome, input.by, input.text, input.on_behalf_of, edited)
    said = f" They said: {input.text}" if input.text else ""
    if input.outcome == "answered":
        t.give_result(call, input.text or "")
    elif input.outcome == "approved" and ask.kind == "lost_call":
        call_dispatch.dispatch(
            t, call
        )  # Agreeing to rerun a lost call does not approve it, so policy is checked again.
    elif input.outcome == "approved":
        note = None if edited is None else _what_changed(call.arguments, edited)
        t.record(CallApproved(call.id, Approval(input.by, input.role, t.world.now), edited, note))
        call_dispatch.dispatch(t, t.current(call))
    elif ask.kind == "approval":
        call_dispatch.deny(t, call, "person", input.by, f"was denied by a person.{said}")
    else:
        t.give_error(call, f"{call.name} may have run, and a person chose not to run it again.{said}")


def _require_approver(lists: list[list[str]], input: ResolveAsk) -> None:
    if not is_approver(lists, input.by, input.role):
        wanted = ", and also ".join(" or ".join(approvers) for approvers in lists)
        raise Forbidden(f"Policy names who decides this call: {wanted}.")


def _checked_edit(t: DecisionContext, call: Call, input: ResolveAsk) -> dict[str, Any] | None:
    if input.arguments is None:
        return None
    if not _changed(call.arguments, edited := call_dispatch.with_exact_numbers(t, call.name, input.arguments)):
        return None
    if call.may_have_run:
        raise Invalid.field("arguments", "can't be changed: the call may have run, and keeps its idempotency key")
    if fault := call_dispatch.argument_errors(t.world.prompt(t.run.prompt), call.name, edited, t.schema_allowance):
        raise Invalid.field("arguments", fault)
    tool = call_dispatch.tool_named(t, call.name)
    if fault := EvaluationBudget(t.world.limits).spend(t.policy_stack, tool, edited, t.count_tools_called):
        raise Invalid.field("arguments", fault)
    ruling = call_dispatch.check_policy(t, call, edited)
    if ruling.verdict == "deny":
        raise Invalid.field("arguments", f"would be denied by {ruling.reasons[0]}")
    _require_approver(ruling.approvers, input)
    return edited


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys([*changed_keys(before, after), *sorted(before.keys() ^ after.keys())]))


def _what_changed(before: dict[str, Any], after: dict[str, Any]) -> str:
    changes = (
        f"{key} is now {to_json(after[key])}" if key in after else f"{key} was removed"
        for key in _changed(before, after)
    )
    return f"A person changed the arguments before this call ran: {'; '.join(changes)}."


def _choice(answer: str, choices: tuple[str, ...]) -> str:
    """Case and outer spaces don't matter, as long as only one choice fits."""
    if answer in choices:
        return answer
    fitting = [choice for choice in choices if choice.strip().casefold() == answer.strip().casefold()]
    if len(fitting) != 1:
        raise Invalid.field("answer", f"must be one of the choices: {', '.join(choices)}")
    return fitting[0]
