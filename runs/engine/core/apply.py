"""`apply`: how each event changes the state. Nothing else changes it.

`apply` reads only the state and the event, so replaying a conversation's log always gives the same state.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from msgspec.structs import replace

from handrail.wire import AssistantMessage, FileRef, Message, ToolMessage, Usage, to_json
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core import events, sources
from handrail_server.runs.engine.core.state import (
    UNCOUNTED_TOOL,
    BusyChild,
    Call,
    Caller,
    ChildReport,
    Fallback,
    ModelRequest,
    PartialAnswer,
    Run,
    State,
)
from handrail_server.runs.engine.core.waits import (
    OnAsk,
    OnCaller,
    OnChild,
    OnChildren,
    OnDeferredResult,
    OnEarlierCall,
    OnLimit,
    OnParent,
    OnRaise,
    OnRelease,
    OnReservations,
    OnTask,
    OnTimer,
)
from handrail_server.runs.engine.model.transcript import TokenCount, View, file_tokens, size_of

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
    "has_files",
    "sources",
)
"""The fields of `State` that a fork copies from its original."""
_MAX_MADE_FILES = 20
_MESSAGE_EVENTS = (events.LlmResponse, events.ToolResult, events.RunStarted, events.MessageReceived)


def fold(state: State, log: Iterable[events.Event]) -> State:
    """Applies the events in order."""
    return reduce(apply, log, state)


def apply(state: State, event: events.Event) -> State:
    # The cases for the events of an ordinary turn come first, because each case that doesn't match takes time.
    if isinstance(event, _MESSAGE_EVENTS):
        state = with_message(state, event.message)
        if isinstance(event, events.RunStarted):
            started = Run(
                event.origin, event.place, size_of(event.message), input_file_tokens=file_tokens(event.message)
            )
            if state.run and state.run.fallback:  # The new run's own model counts tokens differently.
                state = replace(state, measure=None)
            calls_below = state.calls_below if event.origin.parent_id is None else {}
            known = sources.at_run_start(state, event)
            return replace(_without_queued_run(state, started.id), run=started, sources=known, calls_below=calls_below)
        if event.message.files and state.run:
            unsent = state.run.unsent_file_tokens + file_tokens(event.message)
            state = replace(state, run=replace(state.run, unsent_file_tokens=unsent))
    run = state.run
    assert run, "a conversation begins with a run"
    match event:
        case events.ModelEvent():
            return _apply_model_event(state, run, event)
        case events.ToolResult():
            call = _open_call(run, event.message.tool_call_id)
            known = sources.after_result(state, run, call, event)
            return replace(state, run=_apply_tool_result(run, call, event.message), sources=known)
        case events.ToolCall():
            return _apply_tool_call(state, run, event)
        case events.TaskSent(tool_call_id=str(id)) | events.CallAdmitted(tool_call_id=id):
            state, run = _count_call(state, run, _open_call(run, id))
        case events.RunForked():
            run = replace(run, step=event.step, first_step=event.step, input_step=event.input_step)
            inherited = {name: value for name in INHERITED_BY_FORKS if (value := getattr(event, name)) is not None}
            return replace(state, run=run, **inherited)
        case events.FamilyEvent():
            return _apply_family_event(state, run, event)
        case events.MessageReceived(sender="children") if event.message.files:
            return replace(state, unread=True, run=_with_made_files(run, event.message.files))
        case events.MessageReceived():
            return replace(state, unread=True)
        case events.FilesReturned():
            return replace(state, has_files=True, run=_with_made_files(run, event.files))
        case events.SourcesAdded():
            return sources.with_sources(state, event.sources)
        case events.CallRequested():
            calls = tuple(Call(call.id, 0, call.name, call.arguments) for call in event.message.tool_calls)
            run = replace(run, prompt=event.prompt, calls=calls)
            return replace(with_message(state, event.message), run=run, turn=event.place.turn, call_count=len(calls))
        case events.RunQueued():
            return replace(state, queue=(*state.queue, event.run_id))
        case events.RunFailed(queued_run_id=int(queued)) | events.RunCancelled(queued_run_id=int(queued)):
            return _without_queued_run(state, queued)
        case events.RunCompleted() | events.RunFailed() | events.RunCancelled():
            return _apply_ending(state, run, event)
        case events.CallerEvent():
            return _apply_caller_event(state, run, event)
        case events.MessageCopied(is_new=True):
            return with_message(state, event.message)
    return replace(state, run=_apply_to_run(run, event))


def with_message(state: State, message: Message) -> State:
    """Adds a message to the conversation's counts and sizes."""
    characters = state.characters + len(message.content)
    if isinstance(message, AssistantMessage):
        for call in message.tool_calls:
            characters += len(to_json(call.arguments))
    if message.files:
        state = replace(state, has_files=True)
    size = state.size + size_of(message)
    return replace(state, message_count=state.message_count + 1, characters=characters, size=size)


# Tool calls, asks, and the end of a run


def _apply_tool_call(state: State, run: Run, event: events.ToolCall) -> State:
    run = replace(run, tool_calls=run.tool_calls + (event.name != UNCOUNTED_TOOL))
    if not event.sent:
        run = run.with_call(event.tool_call_id, on=OnEarlierCall() if event.held else None, ordered=event.ordered)
        return replace(state, run=run)
    state, run = _count_call(state, run, _open_call(run, event.tool_call_id))
    run = run.with_call(event.tool_call_id, on=OnTask(), attempt=1, ordered=event.ordered, repeatable=event.repeatable)
    return replace(state, run=run)


def _count_call(state: State, run: Run, call: Call) -> tuple[State, Run]:
    """Counts a call that policy has allowed. Later attempts at the same call don't count again."""
    if call.counted:
        return state, run
    counts = state.calls_made
    state = replace(state, calls_made=counts | {call.name: counts.get(call.name, 0) + 1})
    return state, run.with_call(call.id, counted=sum(counts.values()) + 1)


def _apply_tool_result(run: Run, call: Call, result: ToolMessage) -> Run:
    broken_at = run.order_broken_at
    if result.files:
        run = _with_made_files(run, result.files)
    if call.ordered and result.is_error:
        broken_at = call.position if broken_at is None else min(broken_at, call.position)
    return replace(run, calls=tuple([other for other in run.calls if other is not call]), order_broken_at=broken_at)


def _with_made_files(run: Run, files: Iterable[FileRef]) -> Run:
    ids = dict.fromkeys([*run.made_files, *(file.id for file in files)])
    return replace(run, made_files=tuple(ids)[-_MAX_MADE_FILES:])


def _apply_to_run(run: Run, event: events.Event) -> Run:
    match event:
        case events.CallPartlyApproved(rerun=True):
            return run.with_call(event.tool_call_id, rerun_approvals=event.approvals)
        case events.CallApproved() | events.CallPartlyApproved():
            if event.arguments is not None:
                run = run.with_call(event.tool_call_id, approval=None, arguments=event.arguments, note=event.note)
            if isinstance(event, events.CallApproved):
                run = run.with_call(event.tool_call_id, approval=event.approval)
            return run.with_call(event.tool_call_id, approvals=event.approvals)
        case events.ApprovalDemanded():
            return run.with_call(event.tool_call_id, on=None, demands_approval=event.reason)
        case events.CallDeferred():
            return run.with_call(event.tool_call_id, on=OnDeferredResult(), may_have_run=True)
        case events.TaskSent(tool_call_id=None):
            return _with_request(run, attempt=event.attempt, retry_at=None, settled=False, shares=())
        case events.TaskSent(tool_call_id=str(call_id)):
            return run.with_call(call_id, on=OnTask(), attempt=event.attempt, repeatable=event.repeatable)
        case events.TaskLost(tool_call_id=None):
            assert run.request
            return _with_request(run, losses=run.request.losses + (event.cause == "worker"), settled=True)
        case events.TaskLost(tool_call_id=str(call_id)):
            call = _open_call(run, call_id)
            losses = call.losses + (event.cause in ("worker", "unknown_outcome"))
            return run.with_call(
                call_id, on=None, losses=losses, may_have_run=call.may_have_run or event.cause != "unsent"
            )
        case events.WaitingForUser(tool_call_id="", kind="lost_call"):
            return _with_request(run, ask_id=event.ask_id)
        case events.WaitingForUser():
            return run.with_call(event.tool_call_id, on=OnAsk(event.ask_id, event.kind, event.choices, event.until))
        case events.AskClosed(tool_call_id="") if run.held:
            # `OnReservations` makes the decision that closed the ask check the usage limits again.
            return replace(run, held=OnReservations())
        case events.AskClosed(tool_call_id=""):
            # The ask was about a lost served agent. The decision that closed it then retries or ends the call.
            return _with_request(run, ask_id=None, retry_at=0)
        case events.AskClosed():
            return run.with_call(event.tool_call_id, on=None, rerun_approvals=())
        case events.DeadlinesMoved():
            return _with_deadlines_moved(run, event.by_ms)
        case events.WaitingForTimer():
            return run.with_call(event.tool_call_id, on=OnTimer(event.until))
        case events.FilesUnread():
            return replace(run, unread_files=tuple(file.id for file in event.files))
        case events.CallAdmitted(for_caller=True):
            return run.with_call(event.tool_call_id, on=OnRelease())
        case events.CallReleased() if not run.is_served:  # No task says whether a caller over HTTP has received it.
            return run.with_call(event.tool_call_id, on=OnCaller(), attempt=event.attempt, may_have_run=True)
        case events.CallReleased():
            return run.with_call(event.tool_call_id, on=OnCaller(), attempt=event.attempt)
        case events.ResultsReported() if run.caller and not run.is_served:
            return replace(run, caller=Caller(run.caller.request, run.caller.owns_history))
        case events.ToolCallDenied() if run.caller and not run.is_served:
            if run.caller.last_denied_step != run.step and _open_call(run, event.tool_call_id).caller_tool:
                return _with_caller(run, denied_steps=run.caller.denied_steps + 1, last_denied_step=run.step)
        case events.ResultsReported():
            return replace(run, checkpoint=event.checkpoint)
        case events.OutputRejected():
            return replace(run, rejections=run.rejections + 1)
        case events.SharesCounted():
            shares = {share.key: share for share in (*_open_call(run, event.tool_call_id).shares, *event.shares)}
            return run.with_call(event.tool_call_id, shares=tuple(shares.values()))
        case events.SharesReturned():
            return run.with_call(event.tool_call_id, shares=())
        case events.CancelRequested():
            return replace(run, cancelled_by=event.by)
    return run


def _with_deadlines_moved(run: Run, by_ms: int) -> Run:
    for call in run.calls:
        if call.on and call.deadline is not None:
            run = run.with_call(call.id, on=replace(call.on, until=call.deadline + by_ms))
    return _with_caller(run, until=run.caller.until + by_ms) if run.caller and run.caller.until else run


def _apply_ending(state: State, run: Run, event: events.RunCompleted | events.RunFailed | events.RunCancelled) -> State:
    run = replace(
        run, request=None, withdrawn=None, held=None, unreadable={}, children={}, resting=False, partial_answer=None
    )
    if run.checkpoint:
        run = replace(run, checkpoint=None)
    if run.caller:
        run = _with_caller(run, waits_for=None, until=None)
    if isinstance(event, events.RunCompleted):
        return replace(state, run=replace(run, ending="idle" if event.idle else "completed"), closed=event.closes)
    run = replace(run, ending="failed" if isinstance(event, events.RunFailed) else "cancelled", error=event.error)
    # Unread reports go to the next run. Questions don't, because the children that asked end with this run.
    return replace(state, run=run, reports=tuple(report for report in state.reports if report.question is None))


def _without_queued_run(state: State, run_id: int) -> State:
    return replace(state, queue=tuple(id for id in state.queue if id != run_id)) if state.queue else state


def _open_call(run: Run, call_id: str) -> Call:
    call = run.call(call_id)
    assert call, f"call {call_id} is not open"
    return call


# Callers over HTTP


def _apply_caller_event(state: State, run: Run, event: events.CallerEvent) -> State:
    match event:
        case events.CallerDeclared():
            run = _with_caller(run, request=event.request) if run.caller else replace(run, caller=Caller(event.request))
        case events.WaitingForCaller():
            run = _with_caller(run, waits_for=event.waits_for, until=event.until)
        case events.HistoryGiven(is_appended=True):
            run = _with_caller(run, owns_history=True)
        case events.HistoryGiven():
            run = _with_caller(run, owns_history=True)
            state = replace(
                state,
                turn=event.last_turn,
                view=View(first_turn=event.first_turn),
                size=run.input_size if event.with_input else 0,
                measure=None,
                call_count=state.call_count + event.call_count,
                calls_made=event.calls_made or state.calls_made,
            )
            if not event.with_input:
                run = replace(run, input_size=0, input_file_tokens=0)
    return replace(state, run=run)


def _with_caller(run: Run, **changes: Any) -> Run:
    assert run.caller
    return replace(run, caller=replace(run.caller, **changes))


# Model calls, compaction and usage limits


def _apply_model_event(state: State, run: Run, event: events.ModelEvent) -> State:
    match event:
        case events.LlmRequest():
            request = ModelRequest(event.reserved, event.slide)
            if before := run.withdrawn:  # All attempts at one step count together.
                request = replace(request, attempt=before.attempt + 1, failures=before.failures, losses=before.losses)
            run = replace(_with_new_request(run, event, request), step=event.step, withdrawn=None, unsent_file_tokens=0)
            return replace(state, run=run, turn=event.turn + 1, unread=False)
        case events.LlmResponse():
            return _apply_reply(state, run, event)
        case events.UserBudgetReserved():
            run = _with_request(run, shares=event.shares)
        case events.AttemptCharged():
            run = _with_charge(run, event.usage, event.cost)
            run = _with_request(run, settled=True) if run.request else run
        case events.Retry():
            assert run.request
            run = _with_request(run, failures=run.request.failures + 1, retry_at=event.until)
            run = replace(run, error=event.error, retry_count=run.retry_count + 1)
            if run.failed_models:
                not_due = (each for each in run.failed_models if each.retry_at is None or each.retry_at > event.until)
                run = replace(run, failed_models=tuple(not_due), failed_rounds=run.failed_rounds + 1)
        case events.ModelFailed(failed=failed):
            others = (each for each in run.failed_models if each.model != failed.model)
            run = replace(run, failed_models=(*others, failed))
        case events.ModelSwitched():
            return _apply_switch(state, run, event)
        case events.RequestDropped():
            run = replace(run, request=None)
        case events.RequestWithdrawn():
            run = _apply_withdrawal(run, event)
        case events.ResultsStubbed():
            state = _with_view(state, replace(state.view, stubs_before=event.before_turn), -event.frees)
        case events.CompactionRequested():
            run = _with_new_request(run, event, ModelRequest(event.reserved, summary=event.plan))
            state = replace(state, turn=state.turn + 1)  # Messages that arrive meanwhile stay out of the summary.
        case events.Compacted():
            assert run.request
            plan = run.request.summary
            assert plan
            view = replace(state.view, first_turn=plan.first_turn, kept=(event.place, *plan.pinned))
            state = _with_view(state, view, size_of(event.message) - plan.frees)
            run = replace(run if event.late else _with_charge(run, event.usage, event.cost), request=None, error=None)
            run = replace(run, fallback_model=event.fallback.model) if event.fallback else run
        case events.WaitingForRoom():
            run = replace(run, held=OnReservations(), resting=False)
        case events.WaitingForRaise():
            run = replace(run, held=OnRaise(), resting=False, unreadable=event.unreadable)
        case events.ReplyCut():
            run = replace(run, partial_answer=PartialAnswer(event.pieces, event.after_thinking))
        case events.LimitReached():
            held = OnLimit(event.ask_id, event.limited_run_id, event.error, event.needed, event.proposed)
            run = replace(run, held=held, resting=False, unreadable=event.unreadable)
        case events.HoldEnded():
            run = replace(run, held=None, unreadable={})
        case events.LimitRaised():
            run = replace(run, raised=run.raised | event.limits)
    return replace(state, run=run)


def _with_request(run: Run, **changes: Any) -> Run:
    assert run.request
    return replace(run, request=replace(run.request, **changes))


def _with_new_request(run: Run, event: events.LlmRequest | events.CompactionRequested, request: ModelRequest) -> Run:
    price, count = event.price or run.price, run.model_calls + 1
    return replace(run, request=request, prompt=event.prompt, price=price, model_calls=count, resting=False)


def _apply_reply(state: State, run: Run, event: events.LlmResponse) -> State:
    assert run.request
    measure, usage = state.measure, event.usage
    if usage.input_tokens and not event.estimated:
        measure = TokenCount(run.request.reserved.size, usage.input_tokens, run.prompt)
    calls = tuple([Call(call.id, at, call.name, call.arguments) for at, call in enumerate(event.message.tool_calls)])
    if event.caller_tools:
        declared = {tool.name: tool for tool in event.caller_tools}
        calls = tuple([replace(call, caller_tool=declared.get(call.name)) for call in calls])
    if event.all_calls_shown or run.all_calls_shown or run.checkpoint:
        so_far = run.all_calls_shown or run.step == run.first_step + 1
        run = replace(run, all_calls_shown=so_far and event.all_calls_shown, checkpoint=None)
    run = run if event.late else _with_charge(run, usage, event.cost)
    run = replace(
        run,
        request=None,
        error=None,
        order_broken_at=None,
        overflowed=False,
        summary_overflows=0,
        partial_answer=None,
        failed_models=(),
        failed_rounds=0,
        fallback_model=event.fallback.model if event.fallback else run.fallback_model,
        calls=calls,
    )
    return replace(state, run=run, call_count=state.call_count + len(calls), measure=measure)


def _apply_switch(state: State, run: Run, event: events.ModelSwitched) -> State:
    """What the run has learned about the previous model's window and tokens is not true of the next one."""
    fallback = Fallback(event.model, event.reason) if event.reason else None
    run = replace(
        run, fallback=fallback, overflow=None, overflowed=False, summary_overflows=0, max_tokens_rejected=False
    )
    return replace(state, run=run, measure=None)


def _apply_withdrawal(run: Run, event: events.RequestWithdrawn) -> Run:
    assert run.request
    if run.request.summary:
        run = replace(run, summary_overflows=run.summary_overflows + bool(event.overflow))
    else:
        run = replace(run, withdrawn=run.request, overflowed=run.overflowed or bool(event.overflow))
    rejected = run.max_tokens_rejected or event.max_tokens_rejected
    return replace(run, request=None, overflow=event.overflow or run.overflow, max_tokens_rejected=rejected)


def _with_charge(run: Run, usage: Usage, cost: int | None) -> Run:
    return replace(
        run,
        requests=run.requests + 1,
        input_tokens=run.input_tokens + usage.input_tokens,
        output_tokens=run.output_tokens + usage.output_tokens,
        cost=run.cost + (cost or 0),
        unpriced_calls=run.unpriced_calls + (cost is None),
    )


def _with_view(state: State, view: View, growth: int) -> State:
    """`growth` is the change in the size of the messages in view, and is usually negative."""
    measure = state.measure and replace(state.measure, prompt="")
    return replace(state, view=replace(view, changed_at=state.turn), size=state.size + growth, measure=measure)


# Children, the parent, and created agents


def _apply_family_event(state: State, run: Run, event: events.FamilyEvent) -> State:
    match event:
        case events.SubagentLaunched():
            child = BusyChild(event.child_run_id, event.name, sync=event.mode == "sync")
            run = replace(run, children=run.children | {event.child_id: child})
            run = run.with_call(event.tool_call_id, on=OnChild(event.child_id)) if child.sync else run
            state = replace(state, has_children=True)
        case events.SubagentWaiting():
            run = _with_child(run, event.child_id, parked=event.waiting)
        case events.SubagentAsked(report=report):
            run = _with_child(run, report.child_id, question=report.question)
            state = _with_report(state, report.run_id, report)
        case events.SubagentAnswered():
            state = _with_report(state, run.children[event.child_id].run_id, None)
            run = _with_child(run, event.child_id, question=None)
            run = run.with_call(event.waits_again, on=OnChild(event.child_id)) if event.waits_again else run
        case events.SubagentEnded():
            children = run.children.copy()
            del children[event.child_id]
            run = replace(run, children=children)
            state = sources.with_sources(_with_report(state, event.child_run_id, event.report), event.sources)
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls or {}]))
        case events.SubagentCallsCounted():
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls]))
        case events.ReportsRead():
            read = set(event.child_run_ids)
            state = replace(state, reports=tuple(report for report in state.reports if report.run_id not in read))
        case events.WaitingForChildren():
            run = run.with_call(event.tool_call_id, on=OnChildren(event.child_ids, event.mode, event.until))
        case events.TurnEnded():
            run = replace(run, resting=True)
        case events.WaitingForParent():
            run = run.with_call(event.tool_call_id, on=OnParent(event.question, event.until))
            run = replace(run, questions_asked=run.questions_asked + 1)
        case events.ParentTimerMoved():
            asking = run.asking_parent
            assert asking
            run = run.with_call(asking[0].id, on=replace(asking[1], until=event.until, left_ms=event.left_ms))
        case events.AgentCreated(agent=agent):
            state = replace(state, agents=state.agents | {agent.name: agent})
        case events.AgentRemoved():
            state = replace(state, agents={name: agent for name, agent in state.agents.items() if name != event.name})
    return replace(state, run=run)


def _with_child(run: Run, child_id: int, **changes: Any) -> Run:
    return replace(run, children=run.children | {child_id: replace(run.children[child_id], **changes)})


def _with_report(state: State, child_run_id: int, report: ChildReport | None) -> State:
    """Replaces or removes the unread report of a child's run. It has at most one: its question, or its result."""
    others = [other for other in state.reports if other.run_id != child_run_id]
    return replace(state, reports=(*others, report) if report else tuple(others))
