"""What comes back from a tool call that went out: a result, a demand, a promise, or nothing."""

from handrail.wire import ApprovalRequired, Deferred, Failure, ToolReply, to_json
from handrail_server.runs.engine.calls import dispatch as call_dispatch
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import DropTask
from handrail_server.runs.engine.core.events import ApprovalDemanded, CallDeferred, TaskLost, ToolDuplicate
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import TaskEnded, TaskMissing
from handrail_server.runs.engine.core.run_end import MAY_HAVE_RUN, NEVER_RAN
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.core.waits import OnAsk, OnTask
from handrail_server.runs.engine.model import retries
from handrail_server.tenants.base.errors import Conflict

_ERROR_CHARS = 2000


def take_result(t: DecisionContext, input: TaskEnded) -> None:
    """The first result wins, from whichever attempt."""
    task, result = input.task, input.result
    if isinstance(result, ApprovalRequired | Deferred):
        if call := _end_attempt(t, task):
            _take_instead_of_result(t, call, result)
        return
    if isinstance(result, Failure) and result.may_have_run and (call := t.run.call(task.subject)):
        _take_unknown_outcome(t, call, task, result.error[:_ERROR_CHARS])
        return
    if isinstance(result, Failure):
        content, is_error = f"Error: {result.error}", True
    else:
        assert isinstance(result, ToolReply), "a task's id says which kind of result it takes"
        content, is_error = result.result if isinstance(result.result, str) else to_json(result.result), False
    if (call := t.run.call(task.subject)) is None:
        t.events.append((task.run_id, ToolDuplicate(task.subject, task.attempt, t.bounded(content), is_error)))
    elif isinstance(call.on, OnTask) or call.may_have_run:
        t.give_result(
            t.close_ask(call, "superseded") if isinstance(call.on, OnAsk) else call, content, is_error=is_error
        )
    else:
        raise Conflict(f"The call {task.key} waits for approval, and takes no result.")


def recover(t: DecisionContext, input: TaskMissing) -> None:
    if (call := _end_attempt(t, input.task)) is None:
        return
    t.record(TaskLost(call.id, call.attempt, input.cause))
    call = t.current(call)
    if t.run.cancelled_by is not None:
        t.give_error(call, MAY_HAVE_RUN if call.may_have_run else NEVER_RAN)
    elif input.cause != "unsent":
        _recover_lost(t, call, f"{call.name} was lost with its worker")
    elif t.world.config.tool(call.name) is None:
        outcome = "An earlier attempt was lost, and may have run" if call.may_have_run else "It did not run"
        t.give_error(call, f"{call.name} was removed from the catalogue while the call waited. {outcome}.")
    elif fault := t.world.config.argument_errors(call.name, call.arguments):
        t.give_error(call, f"{call.name} did not run, because its schema changed while the call waited: {fault}")
    else:
        call_dispatch.dispatch(t, call)


def _end_attempt(t: DecisionContext, task: TaskId) -> Call | None:
    """The task's call, unless that has moved on."""
    run = t.live_run
    if not run or task not in open_tasks(run):
        return None
    t.effects.append(DropTask(str(task)))
    return run.call(task.subject)


def _take_instead_of_result(t: DecisionContext, call: Call, reply: ApprovalRequired | Deferred) -> None:
    if isinstance(reply, Deferred):
        t.record(CallDeferred(call.id))
    else:
        t.record(ApprovalDemanded(call.id, reply.reason[:2000] or "it gave no reason"))
    call = t.current(call)
    if t.run.cancelled_by is not None:
        t.give_error(call, MAY_HAVE_RUN if call.may_have_run else NEVER_RAN)
    elif isinstance(reply, ApprovalRequired):
        if call.approval:
            t.give_error(call, f"{call.name} did not run: it demanded approval although it had been given.")
        else:
            call_dispatch.dispatch(t, call)


def _take_unknown_outcome(t: DecisionContext, call: Call, task: TaskId, error: str) -> None:
    """The call counts as lost. If the model were told instead, it could repeat a side effect under a new key."""
    if task not in open_tasks(t.run):
        return  # This attempt has been given up already, so its doubt is no news.
    if not _could_do_harm(t, call) and call_dispatch.check_policy(t, call).when_lost != "ask":
        t.give_error(call, error)
        return
    t.effects.append(DropTask(str(task)))
    t.record(TaskLost(call.id, call.attempt, "unknown_outcome", error))
    if t.run.cancelled_by is not None:
        t.give_error(t.current(call), MAY_HAVE_RUN)
    else:
        _recover_lost(t, t.current(call), f"The outcome of {call.name} is unknown", error)


def _could_do_harm(t: DecisionContext, call: Call) -> bool:
    """Whether the model must not be left to make the call a second time."""
    return not call.repeatable or call.approval is not None or call_dispatch.tool_named(t, call.name).side_effect


def _recover_lost(t: DecisionContext, call: Call, what_happened: str, error: str | None = None) -> None:
    ruling = call_dispatch.check_policy(t, call)
    # Both the declaration under which it went out and today's must allow it.
    is_safe = call.repeatable and call_dispatch.is_repeatable(call_dispatch.tool_named(t, call.name), call)
    action = ruling.when_lost or ("retry" if is_safe else "ask")
    if action == "retry" and call.losses >= retries.MAX_LOSSES:
        action = "ask" if _could_do_harm(t, call) else "fail"
        what_happened += f" after {retries.MAX_LOSSES} attempts" if error else f" {retries.MAX_LOSSES} times"
    doubt = f"{what_happened}. {error}" if error else f"{what_happened}; it may have run."
    if action == "retry":
        call_dispatch.dispatch(t, call)
    elif action == "fail":
        t.give_error(call, doubt)
    elif t.policy_stack.may_ask_people:
        t.open_ask(call, "lost_call", doubt, approvers=ruling.approvers)
    else:
        t.give_error(call, f"{doubt} Don't make the call again: {call_dispatch.ASK_YOUR_PARENT}")
