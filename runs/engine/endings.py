"""How a run ends. However it does, every open call gets a result, and no child goes on without it."""

from msgspec.structs import replace

from handrail_server.runs.engine import call_counts, charging, reports
from handrail_server.runs.engine import events as e
from handrail_server.runs.engine.effects import Send
from handrail_server.runs.engine.inputs import Cancel, ChildEnded, StartNext
from handrail_server.runs.engine.state import Call, Report
from handrail_server.runs.engine.task_ids import TaskId, open_tasks
from handrail_server.runs.engine.transition import Transition
from handrail_server.runs.engine.waits import OnChild, OnTask

NEVER_RAN = "cancelled before it ran"
MAY_HAVE_RUN = "cancelled; it may have run"


def complete(t: Transition, output: str, *, closes: bool = False) -> None:
    _end(t, e.RunCompleted(output, closes=closes))


def go_idle(t: Transition, text: str) -> None:
    _end(t, e.RunCompleted(text, idle=True))


def fail(t: Transition, error: str, reason: e.FailureReason) -> None:
    _end(t, e.RunFailed(error, reason))


def end_cancelled(t: Transition) -> None:
    _end(t, e.RunCancelled(f"Cancelled by {t.run.cancelled_by}."))


def cancel(t: Transition, input: Cancel) -> None:
    """A soft cancel closes at once what is only waiting, and lets the calls that are out come back."""
    if input.run_id in t.state.queue:
        t.record(e.RunCancelled(f"Cancelled by {input.by}.", input.run_id), run_id=input.run_id)
        return
    run = t.live_run
    if not run or run.id != input.run_id or (run.cancelled_by is not None and not input.force):
        return
    t.record(e.CancelRequested(input.by, input.force))
    if input.force:
        end_cancelled(t)
        return
    t.effects += [Send(child_id, Cancel(child.run_id, input.by)) for child_id, child in run.children.items()]
    _end_hold(t)
    if run.request and not any(t.world.is_out(str(task)) for task in open_tasks(run)):
        drop_request(t)
    close_waiting_calls(t)


def drop_request(t: Transition) -> None:
    t.drop_tasks()
    t.record(e.RequestDropped())


def close_waiting_calls(t: Transition) -> None:
    for call in t.run.calls:
        if not isinstance(call.on, OnChild) and not _is_out(t, call):
            _close(t, call)


def _end(t: Transition, ending: e.RunCompleted | e.RunFailed | e.RunCancelled) -> None:
    by = t.run.cancelled_by or "the end of its parent's run"
    charging.charge_if_out(t)
    _end_hold(t)
    for child_id, child in t.run.children.items():
        t.effects.append(Send(child_id, Cancel(child.run_id, by, force=True)))
    for call in t.run.calls:
        if isinstance(call.on, OnChild) and (report := reports.find_child(t, call.on.child_id)):
            reports.give(t, call, replace(report, status="cancelled", question=None, error=f"Cancelled by {by}."))
        else:
            _close(t, call)
    t.drop_tasks()
    _count_calls_of_busy_children(t)
    t.record(ending)
    if (parent_id := t.run.origin.parent_id) is not None:
        t.effects.append(Send(parent_id, ChildEnded(_report(t, ending))))
    if t.state.queue:
        t.effects.append(Send(t.state.id, StartNext()))


def _count_calls_of_busy_children(t: Transition) -> None:
    """Their reports come only after this run has ended, when nothing reads them."""
    find, root_id = t.world.conversation, t.run.origin.root_id
    parts = (call_counts.of_child(find, root_id, id, child.run_id) for id, child in t.run.children.items())
    if t.run.children and (calls := call_counts.add(parts)):
        t.record(e.SubagentCallsCounted(calls))


def _end_hold(t: Transition) -> None:
    if t.run.ask_id:
        t.close_run_ask("cancelled")
    if t.run.held:
        t.record(e.HoldEnded())


def _report(t: Transition, ending: e.RunCompleted | e.RunFailed | e.RunCancelled) -> Report:
    report = Report(t.state.id, t.run.id, t.run.origin.name, t.run.state)
    if isinstance(ending, e.RunCompleted):
        return report if ending.idle else replace(report, output=ending.output)
    # After an internal error the definition itself may be what can't be read.
    is_ordinary = isinstance(ending, e.RunFailed) and ending.reason != "internal_error"
    if is_ordinary and (advice := t.definition.as_child.on_failure):
        return replace(report, advice=advice)
    return replace(report, error=ending.error)


def _close(t: Transition, call: Call) -> None:
    if call.may_have_run or _is_out(t, call):
        t.give_error(call, MAY_HAVE_RUN)
    else:
        t.give_error(call, "cancelled while it waited" if call.counted and call.attempt == 0 else NEVER_RAN)


def _is_out(t: Transition, call: Call) -> bool:
    return isinstance(call.on, OnTask) and t.world.is_out(str(TaskId.of(t.run, call)))
