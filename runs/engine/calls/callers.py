"""Tools that the caller executes: releases a turn's allowed calls, and takes the results that the caller reports.

The caller is whoever runs the agent's loop outside Handrail, such as a served agent. `calls.dispatch` checks, judges
and counts its calls like any other, and leaves the allowed ones `OnRelease`. They are released together, once nothing
else of their turn is open. So either all open calls of a run are `OnCaller`, or none is.

A served agent gets the calls in one task, which runs no model. Its next step is an ordinary model call. A caller that
comes over HTTP fetches them instead: see `calls.http_callers`.
"""

from collections.abc import Sequence

from handrail.wire import Failure, ModelReply, ReleasedCall, ReportedResult, Usage
from handrail_server.runs.engine.calls import approvals, dispatch, files, totals
from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import CallerWork, ModelWork, StartTask
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import TaskEnded, TaskMissing
from handrail_server.runs.engine.core.state import Call, Run
from handrail_server.runs.engine.core.waits import OnRelease
from handrail_server.runs.engine.limits import charging
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model.requests import facts_for_code

_ERROR_CHARS = 2000


def release(ctx: DecisionContext) -> bool:
    """Releases the turn's calls if all are allowed, and returns whether it did.

    A call may have waited for days for another one's approval, so each is judged once more before it goes.
    """
    if not are_all_allowed(ctx.run):
        return False
    for call in ctx.run.calls:
        dispatch.authorize_and_send(ctx, call)
    if not are_all_allowed(ctx.run):
        return False
    attempt = max(call.attempt for call in ctx.run.calls) + 1
    for call in ctx.run.calls:
        ctx.record(events.CallReleased(call.id, attempt))
    return True


def release_to_served_agent(ctx: DecisionContext) -> None:
    if release(ctx):
        _start_task(ctx)


def handle_report(ctx: DecisionContext, input: TaskEnded) -> None:
    """Gives each released call the result that the caller reports. The caller has no say about any other call."""
    report = input.result
    assert isinstance(report, ModelReply | Failure), "a task's id says which kind of result it takes"
    if not ctx.live_run or input.task not in open_tasks(ctx.run):
        _record_late_results(ctx, input.task, report.results)
        return
    results = {result.id: result for result in report.results}
    reported = [call for call in ctx.run.calls if call.id in results]
    charge = charging.charge_released_calls(ctx, report.usage)
    if reported:
        checkpoint = report.checkpoint if isinstance(report, ModelReply) else None
        if checkpoint and len(checkpoint.encode()) > ctx.world.limits.message_bytes // 2:
            checkpoint = None  # The caller's next reply would repeat it. It can go on from the results' text.
        ctx.record(events.ResultsReported(tuple(call.id for call in reported), checkpoint))
    for call in reported:
        if not results[call.id].needs_approval:
            give_result(ctx, call, results[call.id])
    ctx.drop_tasks()
    for call in reported:
        if (result := results[call.id]).needs_approval:
            ctx.record(events.ApprovalDemanded(call.id, result.content[:_ERROR_CHARS] or "it gave no reason"))
    is_failure = isinstance(report, Failure)
    error = report.error[:_ERROR_CHARS] if isinstance(report, Failure) else "The caller left it out of its report."
    is_unsent = isinstance(report, Failure) and report.usage == Usage() and not report.may_have_run
    for call in ctx.run.calls:
        if call.id not in results:
            close_unreported(ctx, call, "unsent" if is_unsent else "unknown_outcome", error)
    if is_failure and ctx.run.cancelled_by is None:
        run_end.fail(ctx, error, "model_error")
    elif unpriced := charging.unpriced_usage_error(ctx, charge):
        run_end.fail(ctx, unpriced, "unpriced")
    for call in ctx.run.calls:  # Only those are left whose tools have demanded approval.
        if call.approval and ctx.run.cancelled_by is None:
            ctx.give_error(call, f"{call.name} did not run: it demanded approval although it had been given.")
        else:
            _judge_again(ctx, call)


def handle_missing_task(ctx: DecisionContext, input: TaskMissing) -> None:
    """Calls that never left the queue are judged again. Lost ones are never released twice, and open no ask."""
    if not ctx.live_run or input.task not in open_tasks(ctx.run):
        return
    ctx.drop_tasks()
    if input.cause == "unsent":
        for call in ctx.run.calls:
            ctx.record(events.TaskLost(call.id, call.attempt, "unsent"))
        for call in ctx.run.calls:
            _judge_again(ctx, call)
        return
    names = ", ".join(dict.fromkeys(call.name for call in ctx.run.calls))
    for call in ctx.run.calls:
        close_unreported(ctx, call, input.cause, "The served agent was lost with its worker.")
    # A model that is told of the loss may well make the call again. Only an agent with retries says that it may.
    if ctx.run.cancelled_by is None and not ctx.definition.retry.max_retries:
        run_end.fail(ctx, f"The served agent was lost with its worker. These may have run: {names}.", "task_lost")


def are_all_allowed(run: Run) -> bool:
    return bool(run.calls) and all(isinstance(call.on, OnRelease) for call in run.calls)


def _judge_again(ctx: DecisionContext, call: Call) -> None:
    if ctx.run.cancelled_by is None:
        dispatch.authorize_and_send(ctx, call)
    else:
        ctx.give_error(call, run_end.NEVER_RAN)


def give_result(ctx: DecisionContext, call: Call, result: ReportedResult) -> None:
    made, note = files.of_result(ctx, result.files) if result.files else ((), "")
    content = ctx.truncate_result(f"Error: {result.content}" if result.is_error else result.content)
    ctx.give_result(call, content + note, is_error=result.is_error, truncate=False, files=made)


def close_unreported(ctx: DecisionContext, call: Call, cause: events.LossCause, error: str) -> None:
    ctx.record(events.TaskLost(call.id, call.attempt, cause, error))
    outcome = "did not run" if cause == "unsent" else "may have run, and its result was never reported"
    ctx.give_error(ctx.current(call), f"{call.name} {outcome}. {error}")


def _record_late_results(ctx: DecisionContext, task: TaskId, results: Sequence[ReportedResult]) -> None:
    """They change no state, and may belong to a run that has ended. They tell people what became of lost calls."""
    for result in results[: ctx.world.limits.calls_per_turn]:
        if not result.needs_approval and ctx.run.call(result.id) is None:
            late = events.ToolDuplicate(result.id, task.attempt, ctx.truncate_result(result.content), result.is_error)
            ctx.events.append((task.run_id, late))


def _valid_until(ctx: DecisionContext) -> int | None:
    """When the first of the calls' approvals expires, or the first call leaves the window of a total."""
    times = [totals.counted_until(ctx, call) for call in ctx.run.calls]
    for call in ctx.run.calls:
        if call.approval:
            times.append(approvals.count(ctx, dispatch.check_policy(ctx, call), call.all_approvals).valid_until)
    return min(filter(None, times), default=None)


def _start_task(ctx: DecisionContext) -> None:
    run, state, config = ctx.run, ctx.state, ctx.world.config
    caller = CallerWork(
        run.origin.ancestors,
        has_asked=True,
        released=tuple(ReleasedCall(call.id, call.arguments, bool(call.approval), call.note) for call in run.calls),
        tools=tuple(dict.fromkeys(call.name for call in run.calls)),
        policies=config.policies_digest,
        valid_until=_valid_until(ctx),
    )
    work = ModelWork(
        agent_id=state.agent_id,
        step=run.step,
        turn=state.turn,
        prompt=run.prompt,
        reserved=Reservation(0, 0, 0, ctx.model_spec.digest, 0),
        stamp=config.stamp(run.model),
        view=state.view,
        name=run.origin.dynamic.name if run.origin.dynamic else None,
        for_code=facts_for_code(run.origin),
        trace_id=run.origin.trace_id,
        has_files=state.has_files,
        caller=caller,
    )
    ctx.effects.append(StartTask(str(TaskId.of_release(run, run.calls[0])), run.model, work, run.origin.priority))
