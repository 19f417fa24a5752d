"""Handles the outcome of a tool call's task: a result, a deferral, a demand for approval, or the loss of the task."""

from handrail.wire import ApprovalRequired, Deferred, Failure, ToolReply, to_json
from handrail_server.policies.quorum import without_user
from handrail_server.policies.sentences import template_for
from handrail_server.runs.engine.calls import dispatch, files
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import DropTask
from handrail_server.runs.engine.core.events import ApprovalDemanded, CallDeferred, TaskLost, ToolDuplicate
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import TaskEnded, TaskMissing
from handrail_server.runs.engine.core.run_end import MAY_HAVE_RUN, NEVER_RAN
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.core.waits import OnAsk, OnTask
from handrail_server.runs.engine.model import retries
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.base.errors import Conflict

_ERROR_CHARS = 2000


def handle_result(ctx: DecisionContext, input: TaskEnded) -> None:
    """The first result wins, whichever attempt it comes from."""
    task, result = input.task, input.result
    if isinstance(result, ApprovalRequired | Deferred):
        if call := _end_attempt(ctx, task):
            _handle_deferral_or_approval_demand(ctx, call, result)
        return
    if isinstance(result, Failure) and result.may_have_run and (call := ctx.run.call(task.subject)):
        _handle_unknown_outcome(ctx, call, task, result.error[:_ERROR_CHARS])
        return
    if isinstance(result, Failure):
        content, is_error = f"Error: {result.error}", True
    else:
        assert isinstance(result, ToolReply), "a task's id says which kind of result it takes"
        content, is_error = result.result if isinstance(result.result, str) else to_json(result.result), False
    if (call := ctx.run.call(task.subject)) is None:
        # Not through `record`, since the event changes no state and may belong to a run that has ended.
        duplicate = ToolDuplicate(task.subject, task.attempt, ctx.truncate_result(content), is_error)
        ctx.events.append((task.run_id, duplicate))
    elif call.takes_result:
        if isinstance(call.on, OnAsk):
            call = ctx.close_ask(call, "superseded")
        if isinstance(result, ToolReply) and result.files:
            made, note = files.of_result(ctx, result.files)
            ctx.give_result(call, ctx.truncate_result(content) + note, truncate=False, files=made)
        else:
            ctx.give_result(call, content, is_error=is_error)
    else:
        raise Conflict(f"The call {task.key} waits for approval, and takes no result.")


def handle_missing_task(ctx: DecisionContext, input: TaskMissing) -> None:
    """An unsent call is checked and sent again. A lost one may have run, so `_handle_lost_call` decides."""
    if (call := _end_attempt(ctx, input.task)) is None:
        return
    if call.caller_tool:  # Its task has only waited out a pause.
        ctx.record(TaskLost(call.id, call.attempt, "unsent"))
        if ctx.run.cancelled_by is None:
            dispatch.authorize_and_send(ctx, ctx.current(call))
        else:
            ctx.give_error(ctx.current(call), NEVER_RAN)
        return
    if call.name in BUILTINS:
        _resume_builtin_calls(ctx, call)
        return
    ctx.record(TaskLost(call.id, call.attempt, input.cause))
    call = ctx.current(call)
    if ctx.run.cancelled_by is not None:
        ctx.give_error(call, MAY_HAVE_RUN if call.may_have_run else NEVER_RAN)
    elif input.cause != "unsent":
        _handle_lost_call(ctx, call, f"{call.name} was lost with its worker")
    elif ctx.world.config.tool(call.name) is None:
        outcome = "An earlier attempt was lost, and may have run" if call.may_have_run else "It did not run"
        ctx.give_error(call, f"{call.name} was removed from the catalogue while the call waited. {outcome}.")
    elif error := ctx.world.config.argument_errors(call.name, call.arguments):
        ctx.give_error(call, f"{call.name} did not run, because its schema changed while the call waited: {error}")
    else:
        dispatch.authorize_and_send(ctx, call)


def _resume_builtin_calls(ctx: DecisionContext, returned: Call) -> None:
    """Runs the built-in calls that a pause has held, in the order of their turn, whichever task came back first."""
    builtin_calls = (call for call in ctx.run.calls if call.name in BUILTINS and not call.caller_tool)
    for id in [call.id for call in builtin_calls if isinstance(call.on, OnTask)]:
        if (call := ctx.run.call(id)) is None or (id != returned.id and ctx.is_paused(call.name)):
            continue
        if id != returned.id:
            ctx.effects.append(DropTask(str(TaskId.of(ctx.run, call))))
        ctx.record(TaskLost(id, call.attempt, "unsent"))
        dispatch.authorize_and_send(ctx, ctx.current(call))


def _end_attempt(ctx: DecisionContext, task: TaskId) -> Call | None:
    """Drops the task and returns its call. Returns None if the task is not the current attempt of an open call."""
    run = ctx.live_run
    if not run or task not in open_tasks(run):
        return None
    ctx.effects.append(DropTask(str(task)))
    return run.call(task.subject)


def _handle_deferral_or_approval_demand(ctx: DecisionContext, call: Call, reply: ApprovalRequired | Deferred) -> None:
    if isinstance(reply, Deferred):
        ctx.record(CallDeferred(call.id))
    else:
        ctx.record(ApprovalDemanded(call.id, reply.reason[:2000] or "it gave no reason"))
    call = ctx.current(call)
    if ctx.run.cancelled_by is not None:
        ctx.give_error(call, MAY_HAVE_RUN if call.may_have_run else NEVER_RAN)
    elif isinstance(reply, ApprovalRequired):
        if call.approval:
            ctx.give_error(call, f"{call.name} did not run: it demanded approval although it had been given.")
        else:
            dispatch.authorize_and_send(ctx, call)


def _handle_unknown_outcome(ctx: DecisionContext, call: Call, task: TaskId, error: str) -> None:
    """Treats the call as lost. If the model got an error instead, it could repeat a side effect under a new key."""
    if task not in open_tasks(ctx.run):
        return  # This attempt has already been handled as lost.
    if not _could_do_harm(ctx, call) and dispatch.check_policy(ctx, call).when_lost != "ask":
        ctx.give_error(call, error)
        return
    ctx.effects.append(DropTask(str(task)))
    ctx.record(TaskLost(call.id, call.attempt, "unknown_outcome", error))
    if ctx.run.cancelled_by is not None:
        ctx.give_error(ctx.current(call), MAY_HAVE_RUN)
    else:
        _handle_lost_call(ctx, ctx.current(call), f"The outcome of {call.name} is unknown", error)


def _could_do_harm(ctx: DecisionContext, call: Call) -> bool:
    """Whether it is unsafe to let the model make the same call a second time."""
    return not call.repeatable or call.approval is not None or dispatch.tool_of(ctx, call).side_effect


def _handle_lost_call(ctx: DecisionContext, call: Call, what_happened: str, error: str | None = None) -> None:
    """Sends the call again, asks a person, or gives it an error. Policy's `when_lost` overrides the default."""
    decision = dispatch.check_policy(ctx, call)
    # The call must be repeatable both by the tool's flags when it was sent, and by the tool's flags today.
    is_safe = call.repeatable and dispatch.is_repeatable(dispatch.tool_of(ctx, call), call)
    action = decision.when_lost or ("retry" if is_safe else "ask")
    if action == "retry" and call.losses >= retries.MAX_LOSSES:
        action = "ask" if _could_do_harm(ctx, call) else "fail"
        what_happened += f" after {retries.MAX_LOSSES} attempts" if error else f" {retries.MAX_LOSSES} times"
    explanation = f"{what_happened}. {error}" if error else f"{what_happened}; it may have run."
    if action == "retry":
        dispatch.authorize_and_send(ctx, call)
    elif action == "fail":
        ctx.give_error(call, explanation)
    elif ctx.policy_stack.may_ask_people:
        describe = template_for(decision, dispatch.tool_of(ctx, call))
        ctx.open_ask(call, "lost_call", explanation, approvers=without_user(decision).approvers, describe=describe)
    else:
        ctx.give_error(call, f"{explanation} Don't make the call again: {dispatch.ASK_YOUR_PARENT}")
