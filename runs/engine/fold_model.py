"""The part of `apply` that is about model calls: their requests, their cost, compaction, and usage limits."""

from typing import Any

from msgspec.structs import replace

from handrail.wire import Usage
from handrail_server.runs.engine import events as e
from handrail_server.runs.engine.state import Call, Overflow, Request, Run, State
from handrail_server.runs.engine.view import Measure, View, size_of
from handrail_server.runs.engine.waits import OnLimit, OnRaise, OnRoom


def apply_model(state: State, run: Run, event: e.ModelEvent) -> State:
    match event:
        case e.LlmRequest():
            request = Request(event.reserved, event.slide)
            if before := run.withdrawn:  # A step's attempts share one tally.
                request = replace(request, attempt=before.attempt + 1, failures=before.failures, losses=before.losses)
            run = replace(_begun(run, event, request), step=event.step, withdrawn=None)
            return replace(state, run=run, turn=event.turn + 1, unread=False)
        case e.LlmResponse():
            return _replied(state, run, event)
        case e.AttemptCharged():
            run = with_request(_charged(run, event.usage, event.cost), settled=True)
        case e.Retry():
            assert run.request
            run = with_request(run, failures=run.request.failures + 1, retry_at=event.until)
            run = replace(run, error=event.error, retry_count=run.retry_count + 1)
        case e.RequestDropped():
            run = replace(run, request=None)
        case e.RequestWithdrawn(overflow=overflow):
            assert run.request
            if run.request.summary:
                run = replace(run, summary_overflows=run.summary_overflows + bool(overflow))
            else:
                run = replace(run, withdrawn=run.request, overflowed=run.overflowed or bool(overflow))
            if event.refused_allowance:
                overflow = replace(run.overflow or Overflow(), refused_allowance=True)
            run = replace(run, request=None, overflow=overflow or run.overflow)
        case e.ResultsStubbed():
            state = _viewed(state, replace(state.view, stubs_before=event.before_turn), -event.frees)
        case e.CompactionRequested():
            run = _begun(run, event, Request(event.reserved, summary=event.plan))
            state = replace(state, turn=state.turn + 1)  # What arrives meanwhile must land after the cut.
        case e.Compacted():
            assert run.request
            plan = run.request.summary
            assert plan
            view = replace(state.view, first_turn=plan.first_turn, kept=(event.place, *plan.pinned))
            state = _viewed(state, view, size_of(event.message) - plan.frees)
            run = replace(run if event.late else _charged(run, event.usage, event.cost), request=None, error=None)
        case e.WaitingForRoom():
            run = replace(run, held=OnRoom(), resting=False)
        case e.WaitingForRaise():
            run = replace(run, held=OnRaise(), resting=False, unreadable=event.unreadable)
        case e.ReplyCut():
            run = replace(run, cut_replies=event.pieces, cut_after_thinking=event.after_thinking)
        case e.LimitReached():
            held = OnLimit(event.ask_id, event.limited_run_id, event.error, event.needed, event.proposed)
            run = replace(run, held=held, resting=False, unreadable=event.unreadable)
        case e.HoldEnded():
            run = replace(run, held=None, unreadable={})
        case e.LimitRaised():
            run = replace(run, raised=run.raised | event.limits)
    return replace(state, run=run)


def with_request(run: Run, **changes: Any) -> Run:
    assert run.request
    return replace(run, request=replace(run.request, **changes))


def _begun(run: Run, event: e.LlmRequest | e.CompactionRequested, request: Request) -> Run:
    run = replace(run, prompt=event.prompt, price=event.price or run.price)
    return replace(run, request=request, model_calls=run.model_calls + 1, resting=False)


def _replied(state: State, run: Run, event: e.LlmResponse) -> State:
    assert run.request
    measure, usage = state.measure, event.usage
    if usage.input_tokens and not event.estimated:
        measure = Measure(run.request.reserved.size, usage.input_tokens, run.prompt)
    calls = tuple([Call(call.id, at, call.name, call.arguments) for at, call in enumerate(event.message.tool_calls)])
    run = run if event.late else _charged(run, usage, event.cost)
    run = replace(
        run,
        request=None,
        error=None,
        order_broken_at=None,
        overflowed=False,
        summary_overflows=0,
        cut_replies=(),
        cut_after_thinking=False,
        calls=calls,
    )
    return replace(state, run=run, call_count=state.call_count + len(calls), measure=measure)


def _charged(run: Run, usage: Usage, cost: int | None) -> Run:
    return replace(
        run,
        requests=run.requests + 1,
        input_tokens=run.input_tokens + usage.input_tokens,
        output_tokens=run.output_tokens + usage.output_tokens,
        cost=run.cost + (cost or 0),
        unpriced_calls=run.unpriced_calls + (cost is None),
    )


def _viewed(state: State, view: View, growth: int) -> State:
    measure = state.measure and replace(state.measure, prompt="")
    return replace(state, view=replace(view, changed_at=state.turn), size=state.size + growth, measure=measure)
