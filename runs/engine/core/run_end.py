"""How a run ends. However it does, every open call gets a result, and no child goes on without it."""

from msgspec.structs import replace

from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.children import reports
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import SendInput
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import CancelRun, ChildEnded, StartQueuedRun
from handrail_server.runs.engine.core.state import Call, ChildReport
from handrail_server.runs.engine.core.waits import OnChild, OnTask
from handrail_server.runs.engine.limits import charging

NEVER_RAN = "cancelled before it ran"
MAY_HAVE_RUN = "cancelled; it may have run"


def complete(t: DecisionContext, output: str, *, closes: bool = False) -> None:
    _end(t, e.RunCompleted(output, closes=closes))


def go_idle(t: DecisionContext, text: str) -> None:
    _end(t, e.RunCompleted(text, idle=True))


def fail(t: DecisionContext, error: str, reason: e.FailureReason) -> None:
    _end(t, e.RunFailed(error, reason))


def end_cancelled(t: DecisionContext) -> None:
    _end(t, e.RunCancelled(f"Cancelled by {t.run.cancelled_by}."))


def cancel(t: DecisionContext, input: CancelRun) -> None:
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
    t.effects += [SendInput(child_id, CancelRun(child.run_id, input.by)) for child_id, child in run.children.items()]
    _end_hold(t)
    if run.request and not any(t.world.is_held_by_worker(str(task)) for task in open_tasks(run)):
        drop_request(t)
    close_waiting_calls(t)


def drop_request(t: DecisionContext) -> None:
    t.drop_tasks()
    t.record(e.RequestDropped())


def close_waiting_calls(t: DecisionContext) -> None:
    for call in t.run.calls:
        if not isinstance(call.on, OnChild) and not _is_out(t, call):
            _close(t, call)


def _end(t: DecisionContext, ending: e.RunCompleted | e.RunFailed | e.RunCancelled) -> None:
    by = t.run.cancelled_by or "the end of its parent's run"
    charging.charge_if_out(t)
    _end_hold(t)
    for child_id, child in t.run.children.items():
        t.effects.append(SendInput(child_id, CancelRun(child.run_id, by, force=True)))
    for call in t.run.calls:
        if isinstance(call.on, OnChild) and (report := reports.find_child(t, call.on.child_id)):
            reports.give(t, call, replace(report, status="cancelled", question=None, error=f"Cancelled by {by}."))
        else:
            _close(t, call)
    t.drop_tasks()
    _count_calls_of_busy_children(t)
    t.record(ending)
    if (parent_id := t.run.origin.parent_id) is not None:
        t.effects.append(SendInput(parent_id, ChildEnded(_report(t, ending))))
    if t.state.queue:
        t.effects.append(SendInput(t.state.id, StartQueuedRun()))


def _count_calls_of_busy_children(t: DecisionContext) -> None:
    """Their reports come only after this run has ended, when nothing reads them."""
    find, root_id = t.world.conversation, t.run.origin.root_id
    parts = (call_counts.of_child(find, root_id, id, child.run_id) for id, child in t.run.children.items())
    if t.run.children and (calls := call_counts.add(parts)):
        t.record(e.SubagentCallsCounted(calls))


def _end_hold(t: DecisionContext) -> None:
    if t.run.ask_id:
        t.close_run_ask("cancelled")
    if t.run.held:
        t.record(e.HoldEnded())


def _report(t: DecisionContext, ending: e.RunCompleted | e.RunFailed | e.RunCancelled) -> ChildReport:
    report = ChildReport(t.state.id, t.run.id, t.run.origin.name, t.run.state)
    if isinstance(ending, e.RunCompleted):
        return report if ending.idle else replace(report, output=ending.output)
    # After an internal error the definition itself may be what can't be read.
    is_ordinary = isinstance(ending, e.RunFailed) and ending.reason != "internal_error"
    if is_ordinary and (advice := t.definition.as_child.on_failure):
        return replace(report, advice=advice)
    return replace(report, error=ending.error)


def _close(t: DecisionContext, call: Call) -> None:
    if call.may_have_run or _is_out(t, call):
        t.give_error(call, MAY_HAVE_RUN)
    else:
        t.give_error(call, "cancelled while it waited" if call.counted and call.attempt == 0 else NEVER_RAN)


def _is_out(t: DecisionContext, call: Call) -> bool:
    return isinstance(call.on, OnTask) and t.world.is_held_by_worker(str(TaskId.of(t.run, call)))
