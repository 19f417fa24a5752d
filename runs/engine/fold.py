"""`apply`: how each event changes the state. Nothing else does."""

from collections.abc import Iterable
from functools import reduce

from msgspec.structs import replace

from handrail.wire import AssistantMessage, Message, ToolMessage, to_json
from handrail_server.runs.engine import events as e
from handrail_server.runs.engine.deadlines import moved
from handrail_server.runs.engine.fold_family import apply_family
from handrail_server.runs.engine.fold_model import apply_model, with_request
from handrail_server.runs.engine.state import UNCOUNTED_TOOL, Call, Run, State
from handrail_server.runs.engine.view import size_of
from handrail_server.runs.engine.waits import OnAsk, OnResult, OnRoom, OnTask, OnTimer, OnTurn

INHERITED = ("turn", "message_count", "characters", "size", "view", "call_count", "calls_made", "calls_below", "agents")
"""What a fork takes over from the state of its original."""
ADD_A_MESSAGE = (e.LlmResponse, e.ToolResult, e.RunStarted, e.MessageReceived)


def fold(state: State, events: Iterable[e.Event]) -> State:
    return reduce(apply, events, state)


def apply(state: State, event: e.Event) -> State:
    """The events of an ordinary turn come first, since every case that is passed over takes time."""
    if isinstance(event, ADD_A_MESSAGE):
        state = with_message(state, event.message)
        if isinstance(event, e.RunStarted):
            started = Run(event.origin, event.place, size_of(event.message))
            calls_below = state.calls_below if event.origin.parent_id is None else {}
            return replace(_dequeued(state, started.id), run=started, calls_below=calls_below)
    run = state.run
    assert run, "a conversation begins with a run"
    match event:
        case e.ModelEvent():
            return apply_model(state, run, event)
        case e.ToolResult():
            return replace(state, run=_answered(run, event.message))
        case e.ToolCall():
            return _called(state, run, event)
        case e.TaskSent(tool_call_id=str(id)) | e.CallAdmitted(tool_call_id=id):
            state, run = _counted(state, run, _call(run, id))
        case e.RunForked():
            run = replace(run, step=event.step, first_step=event.step, input_step=event.input_step)
            inherited = {name: value for name in INHERITED if (value := getattr(event, name)) is not None}
            return replace(state, run=run, **inherited)
        case e.FamilyEvent():
            return apply_family(state, run, event)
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
        run = run.with_call(event.tool_call_id, on=OnTurn() if event.held else None, ordered=event.ordered)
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
            return run.with_call(event.tool_call_id, on=OnResult(), may_have_run=True)
        case e.TaskSent(tool_call_id=None):
            return with_request(run, attempt=event.attempt, retry_at=None, is_paused=False, settled=False)
        case e.TaskSent(tool_call_id=str(call_id)):
            return run.with_call(call_id, on=OnTask(), attempt=event.attempt, repeatable=event.repeatable)
        case e.TaskLost(tool_call_id=None):
            assert run.request
            return with_request(run, losses=run.request.losses + (event.cause == "worker"), settled=True)
        case e.TaskLost(tool_call_id=str(call_id)):
            call = _call(run, call_id)
            losses = call.losses + (event.cause in ("worker", "unknown_outcome"))
            return run.with_call(
                call_id, on=None, losses=losses, may_have_run=call.may_have_run or event.cause != "unsent"
            )
        case e.WaitingForUser(tool_call_id="", kind="lost_call"):
            return with_request(run, ask_id=event.ask_id, is_paused=True)
        case e.WaitingForUser():
            return run.with_call(event.tool_call_id, on=OnAsk(event.ask_id, event.kind, event.choices, event.until))
        case e.AskClosed(tool_call_id="") if run.held:
            return replace(run, held=OnRoom())  # Until it is known whether the call fits now.
        case e.AskClosed(tool_call_id=""):
            return with_request(run, ask_id=None)
        case e.AskClosed():
            return run.with_call(event.tool_call_id, on=None)
        case e.DeadlinesMoved():
            return moved(run, event.by_ms)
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
