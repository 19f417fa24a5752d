"""`apply`: how each event changes the state. Nothing else does.

JOINED: The part of `apply` that is about model calls: their requests, their cost, compaction, and usage limits.

JOINED: The part of `apply` that is about a conversation's children, its parent, and the agents that its tree created.

JOINED: Nobody can answer while a tenant is suspended, so that time counts against no deadline. Sleeps are left alone.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from msgspec.structs import replace

from handrail.wire import AssistantMessage, Message, ToolMessage, Usage, to_json
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.state import (
    UNCOUNTED_TOOL,
    BusyChild,
    Call,
    ChildReport,
    ModelRequest,
    Overflow,
    Run,
    State,
    deadline_of,
)
from handrail_server.runs.engine.core.waits import (
    OnAsk,
    OnChild,
    OnChildren,
    OnDeferredResult,
    OnEarlierCall,
    OnLimit,
    OnParent,
    OnRaise,
    OnRoom,
    OnTask,
    OnTimer,
)
from handrail_server.runs.engine.model.transcript import TokenCount, View, size_of

INHERITED_BY_FORKS = (
    "turn",
    "message_count",
    "characters",
    "size",
    "view",
    "call_count",
    "calls_made",
    "calls_below",
    "agents",
)
"""What a fork takes over from the state of its original."""
_MESSAGE_EVENTS = (e.LlmResponse, e.ToolResult, e.RunStarted, e.MessageReceived)


def fold(state: State, events: Iterable[e.Event]) -> State:
    return reduce(apply, events, state)


def apply(state: State, event: e.Event) -> State:
    """The events of an ordinary turn come first, since every case that is passed over takes time."""
    if isinstance(event, _MESSAGE_EVENTS):
        state = with_message(state, event.message)
        if isinstance(event, e.RunStarted):
            started = Run(event.origin, event.place, size_of(event.message))
            calls_below = state.calls_below if event.origin.parent_id is None else {}
            return replace(_dequeued(state, started.id), run=started, calls_below=calls_below)
    run = state.run
    assert run, "a conversation begins with a run"
    match event:
        case e.ModelEvent():
            return _apply_model_event(state, run, event)
        case e.ToolResult():
            return replace(state, run=_answered(run, event.message))
        case e.ToolCall():
            return _called(state, run, event)
        case e.TaskSent(tool_call_id=str(id)) | e.CallAdmitted(tool_call_id=id):
            state, run = _counted(state, run, _call(run, id))
        case e.RunForked():
            run = replace(run, step=event.step, first_step=event.step, input_step=event.input_step)
            inherited = {name: value for name in INHERITED_BY_FORKS if (value := getattr(event, name)) is not None}
            return replace(state, run=run, **inherited)
        case e.FamilyEvent():
            return _apply_family_event(state, run, event)
        case e.MessageReceived():
            return replace(state, unread=True)
        case e.RunQueued():
            return replace(state, queue=(*state.queue, event.run_id))
        case e.RunFailed(queued_run_id=int(queued)) | e.RunCancelled(queued_run_id=int(queued)):
            return _dequeued(state, queued)
        case e.RunCompleted() | e.RunFailed() | e.RunCancelled():
            return _ended(state, run, event)
    return replace(state, run=_apply_to_run(run, event))


def with_message(state: State, message: Message) -> State:
    characters = state.characters + len(message.content)
    if isinstance(message, AssistantMessage):
        for call in message.tool_calls:
            characters += len(to_json(call.arguments))
    size = state.size + size_of(message)
    return replace(state, message_count=state.message_count + 1, characters=characters, size=size)


def _called(state: State, run: Run, event: e.ToolCall) -> State:
    run = replace(run, tool_calls=run.tool_calls + (event.name != UNCOUNTED_TOOL))
    if not event.sent:
        run = run.with_call(event.tool_call_id, on=OnEarlierCall() if event.held else None, ordered=event.ordered)
        return replace(state, run=run)
    state, run = _counted(state, run, _call(run, event.tool_call_id))
    run = run.with_call(event.tool_call_id, on=OnTask(), attempt=1, ordered=event.ordered, repeatable=event.repeatable)
    return replace(state, run=run)


def _counted(state: State, run: Run, call: Call) -> tuple[State, Run]:
    """Policy has let the call through, which counts only the first time."""
    if call.counted:
        return state, run
    made = state.calls_made
    state = replace(state, calls_made=made | {call.name: made.get(call.name, 0) + 1})
    return state, run.with_call(call.id, counted=sum(made.values()) + 1)


def _answered(run: Run, result: ToolMessage) -> Run:
    call, broken_at = _call(run, result.tool_call_id), run.order_broken_at
    if call.ordered and result.is_error:
        broken_at = call.position if broken_at is None else min(broken_at, call.position)
    return replace(run, calls=tuple([other for other in run.calls if other is not call]), order_broken_at=broken_at)


def _apply_to_run(run: Run, event: e.Event) -> Run:
    match event:
        case e.CallApproved(arguments=None):
            return run.with_call(event.tool_call_id, approval=event.approval)
        case e.CallApproved():
            return run.with_call(
                event.tool_call_id, approval=event.approval, arguments=event.arguments, note=event.note
            )
        case e.ApprovalDemanded():
            return run.with_call(event.tool_call_id, on=None, demands_approval=event.reason)
        case e.CallDeferred():
            return run.with_call(event.tool_call_id, on=OnDeferredResult(), may_have_run=True)
        case e.TaskSent(tool_call_id=None):
            return _with_request(run, attempt=event.attempt, retry_at=None, is_paused=False, settled=False)
        case e.TaskSent(tool_call_id=str(call_id)):
            return run.with_call(call_id, on=OnTask(), attempt=event.attempt, repeatable=event.repeatable)
        case e.TaskLost(tool_call_id=None):
            assert run.request
            return _with_request(run, losses=run.request.losses + (event.cause == "worker"), settled=True)
        case e.TaskLost(tool_call_id=str(call_id)):
            call = _call(run, call_id)
            losses = call.losses + (event.cause in ("worker", "unknown_outcome"))
            return run.with_call(
                call_id, on=None, losses=losses, may_have_run=call.may_have_run or event.cause != "unsent"
            )
        case e.WaitingForUser(tool_call_id="", kind="lost_call"):
            return _with_request(run, ask_id=event.ask_id, is_paused=True)
        case e.WaitingForUser():
            return run.with_call(event.tool_call_id, on=OnAsk(event.ask_id, event.kind, event.choices, event.until))
        case e.AskClosed(tool_call_id="") if run.held:
            return replace(run, held=OnRoom())  # Until it is known whether the call fits now.
        case e.AskClosed(tool_call_id=""):
            return _with_request(run, ask_id=None)
        case e.AskClosed():
            return run.with_call(event.tool_call_id, on=None)
        case e.DeadlinesMoved():
            return _with_deadlines_moved(run, event.by_ms)
        case e.WaitingForTimer():
            return run.with_call(event.tool_call_id, on=OnTimer(event.until))
        case e.OutputRejected():
            return replace(run, rejections=run.rejections + 1)
        case e.CancelRequested():
            return replace(run, cancelled_by=event.by)
    return run


def _ended(state: State, run: Run, event: e.RunCompleted | e.RunFailed | e.RunCancelled) -> State:
    run = replace(
        run, request=None, withdrawn=None, held=None, unreadable={}, children={}, resting=False, cut_replies=()
    )
    if isinstance(event, e.RunCompleted):
        return replace(state, run=replace(run, ending="idle" if event.idle else "completed"), closed=event.closes)
    run = replace(run, ending="failed" if isinstance(event, e.RunFailed) else "cancelled", error=event.error)
    # Unread reports go to the next run. Questions don't, since their children end with this one.
    return replace(state, run=run, reports=tuple(report for report in state.reports if report.question is None))


def _dequeued(state: State, run_id: int) -> State:
    return replace(state, queue=tuple(id for id in state.queue if id != run_id)) if state.queue else state


def _call(run: Run, call_id: str) -> Call:
    call = run.call(call_id)
    assert call, f"call {call_id} is not open"
    return call


def _apply_model_event(state: State, run: Run, event: e.ModelEvent) -> State:
    match event:
        case e.LlmRequest():
            request = ModelRequest(event.reserved, event.slide)
            if before := run.withdrawn:  # A step's attempts share one tally.
                request = replace(request, attempt=before.attempt + 1, failures=before.failures, losses=before.losses)
            run = replace(_begun(run, event, request), step=event.step, withdrawn=None)
            return replace(state, run=run, turn=event.turn + 1, unread=False)
        case e.LlmResponse():
            return _replied(state, run, event)
        case e.AttemptCharged():
            run = _with_request(_charged(run, event.usage, event.cost), settled=True)
        case e.Retry():
            assert run.request
            run = _with_request(run, failures=run.request.failures + 1, retry_at=event.until)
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
            run = _begun(run, event, ModelRequest(event.reserved, summary=event.plan))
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


def _with_request(run: Run, **changes: Any) -> Run:
    assert run.request
    return replace(run, request=replace(run.request, **changes))


def _begun(run: Run, event: e.LlmRequest | e.CompactionRequested, request: ModelRequest) -> Run:
    run = replace(run, prompt=event.prompt, price=event.price or run.price)
    return replace(run, request=request, model_calls=run.model_calls + 1, resting=False)


def _replied(state: State, run: Run, event: e.LlmResponse) -> State:
    assert run.request
    measure, usage = state.measure, event.usage
    if usage.input_tokens and not event.estimated:
        measure = TokenCount(run.request.reserved.size, usage.input_tokens, run.prompt)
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


def _apply_family_event(state: State, run: Run, event: e.FamilyEvent) -> State:
    match event:
        case e.SubagentLaunched():
            child = BusyChild(event.child_run_id, event.name, sync=event.mode == "sync")
            run = replace(run, children=run.children | {event.child_id: child})
            run = run.with_call(event.tool_call_id, on=OnChild(event.child_id)) if child.sync else run
            state = replace(state, has_children=True)
        case e.SubagentWaiting():
            run = _with_child(run, event.child_id, parked=event.waiting)
        case e.SubagentAsked(report=report):
            run = _with_child(run, report.child_id, question=report.question)
            state = _with_report(state, report.run_id, report)
        case e.SubagentAnswered():
            state = _with_report(state, run.children[event.child_id].run_id, None)
            run = _with_child(run, event.child_id, question=None)
            run = run.with_call(event.waits_again, on=OnChild(event.child_id)) if event.waits_again else run
        case e.SubagentEnded():
            children = run.children.copy()
            del children[event.child_id]
            run = replace(run, children=children)
            state = _with_report(state, event.child_run_id, event.report)
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls or {}]))
        case e.SubagentCallsCounted():
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls]))
        case e.ReportsRead():
            read = set(event.child_run_ids)
            state = replace(state, reports=tuple(report for report in state.reports if report.run_id not in read))
        case e.WaitingForChildren():
            run = run.with_call(event.tool_call_id, on=OnChildren(event.child_ids, event.mode, event.until))
        case e.TurnEnded():
            run = replace(run, resting=True)
        case e.WaitingForParent():
            run = run.with_call(event.tool_call_id, on=OnParent(event.question, event.until))
            run = replace(run, questions_asked=run.questions_asked + 1)
        case e.ParentTimerMoved():
            asking = run.asking_parent
            assert asking
            run = run.with_call(asking[0].id, on=replace(asking[1], until=event.until, left_ms=event.left_ms))
        case e.AgentCreated(agent=agent):
            state = replace(state, agents=state.agents | {agent.name: agent})
        case e.AgentRemoved():
            state = replace(state, agents={name: agent for name, agent in state.agents.items() if name != event.name})
    return replace(state, run=run)


def _with_child(run: Run, child_id: int, **changes: Any) -> Run:
    return replace(run, children=run.children | {child_id: replace(run.children[child_id], **changes)})


def _with_report(state: State, child_run_id: int, report: ChildReport | None) -> State:
    """A child's run has at most one report in the queue: its question, or its end."""
    others = [other for other in state.reports if other.run_id != child_run_id]
    return replace(state, reports=(*others, report) if report else tuple(others))


def _with_deadlines_moved(run: Run, by_ms: int) -> Run:
    for call in run.calls:
        if call.on and (until := deadline_of(call)) is not None:
            run = run.with_call(call.id, on=replace(call.on, until=until + by_ms))
    return run
