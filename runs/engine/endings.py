"""How a run ends. However it does, every open call gets a result, and no child goes on without it."""

from runs.engine.effects import DropTask, Send
from runs.engine.events import CancelRequested, FailureReason, RunCancelled, RunCompleted, RunFailed
from runs.engine.inputs import Cancel, ChildEnded
from runs.engine.state import Call, OnChild, OnTask
from runs.engine.task_ids import TaskId, open_tasks
from runs.engine.tools import delegation
from runs.engine.transition import Transition

NEVER_RAN = "cancelled before it ran"
MAY_HAVE_RUN = "cancelled; it may have run"


def complete(t: Transition, output: str) -> None:
    _end(t, RunCompleted(output), output)


def fail(t: Transition, error: str, reason: FailureReason) -> None:
    _end(t, RunFailed(error, reason), error)


def end_cancelled(t: Transition) -> None:
    error = f"Cancelled by {t.run.cancelled_by}."
    _end(t, RunCancelled(error), error)


def cancel(t: Transition, input: Cancel) -> None:
    """A soft cancel closes at once what is only waiting, and lets the calls that are out come back."""
    run = t.state.live_run
    if not run or run.id != input.run_id or (run.cancelled_by is not None and not input.force):
        return
    t.record(CancelRequested(input.by, input.force))
    if input.force or (run.request and not any(t.world.is_out(str(task)) for task in open_tasks(run))):
        end_cancelled(t)
        return
    for call in run.calls:
        if isinstance(call.on, OnChild):
            t.effects.append(Send(call.on.child_id, Cancel(call.on.run_id, input.by)))
        elif not _is_out(t, call):
            _close(t, call)


def _end(t: Transition, ending: RunCompleted | RunFailed | RunCancelled, text: str) -> None:
    for call in t.run.calls:
        _close(t, call)
    t.effects += [DropTask(str(task)) for task in open_tasks(t.run)]
    t.record(ending)
    if parent := t.run.origin.parent:
        assert t.run.ending
        t.effects.append(Send(parent.conversation_id, ChildEnded(parent.call_id, t.run.ending, text)))


def _close(t: Transition, call: Call) -> None:
    if isinstance(child := call.on, OnChild):
        by = t.run.cancelled_by or "the end of its parent's run"
        t.effects.append(Send(child.child_id, Cancel(child.run_id, by, force=True)))
        delegation.give_report(t, call, "cancelled", f"Cancelled by {by}.")
    elif call.may_have_run or _is_out(t, call):
        t.give_error(call, MAY_HAVE_RUN)
    else:
        t.give_error(call, "cancelled while it waited" if call.counted and call.attempt == 0 else NEVER_RAN)


def _is_out(t: Transition, call: Call) -> bool:
    return isinstance(call.on, OnTask) and t.world.is_out(str(TaskId.of(t.run, call)))
