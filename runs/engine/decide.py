"""`decide`, the engine's entry point: turns one input to a conversation into events and effects."""

from typing import assert_never

from handrail.wire import Value
from handrail_server.runs.engine.calls import asks, callers, direct, dispatch, http_callers
from handrail_server.runs.engine.calls import results as call_results
from handrail_server.runs.engine.children import reports, supervision
from handrail_server.runs.engine.core import inputs, run_end, run_start
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import Effect, SendInput
from handrail_server.runs.engine.core.events import Event
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.core.world import World
from handrail_server.runs.engine.limits import usage_limits, user_budgets
from handrail_server.runs.engine.model import replies, turn_end
from handrail_server.runs.engine.model import requests as model_requests
from handrail_server.runs.engine.model import results as model_results
from handrail_server.runs.engine.tools import child_tools, timers
from handrail_server.tenants.base.errors import Conflict, NotFound


class Decision(Value, frozen=True):
    events: list[tuple[int, Event]]
    """Each event with the id of its run. That is the latest run, except for late results and for queued runs."""
    effects: list[Effect]
    state: State
    """The old state with the events applied."""


def decide(state: State, input: inputs.Input, world: World, suspended_ms: int = 0) -> Decision:
    """Handles the input, then lets the run go on as far as it can without another one.

    Raises a `RequestError` if a person asks for something that is not allowed. An input from a worker, a timer or
    another conversation is ignored if it comes late or twice.

    `suspended_ms` is how long the tenant has been suspended since the state last changed.
    """
    ctx = DecisionContext(state, world)
    before = ctx.live_run
    if suspended_ms:
        asks.move_deadlines(ctx, suspended_ms)
    _handle(ctx, input)
    _advance_calls(ctx)
    _advance_run(ctx)
    if ctx.live_run and ctx.live_run.caller:
        http_callers.sync_deadline(ctx)
    if ctx.user_budget_shares or world.config.has_user_budgets:
        user_budgets.settle(ctx)
    if ctx.is_in_tree:
        usage_limits.wake_waiting_runs(ctx, before)
        supervision.sync_question_timers(ctx, before)
        _notify_parent(ctx, before)
    return Decision(ctx.events, ctx.effects, ctx.state)


def _handle(ctx: DecisionContext, input: inputs.Input) -> None:
    match input:
        case inputs.TaskEnded(task=task):
            secret = ctx.run.origin.secret if task.run_id == ctx.run.id else ctx.world.secret_of(task.run_id)
            if not task.is_signed_with(secret):
                raise NotFound(f"There is no task {task}.")
            if task.is_release:
                callers.handle_report(ctx, input)
            elif task.is_model_call:
                model_results.handle_result(ctx, input)
            else:
                call_results.handle_result(ctx, input)
        case inputs.TaskMissing(task=task):
            if task.is_release:
                callers.handle_missing_task(ctx, input)
            elif task.is_model_call:
                model_results.handle_missing_task(ctx, input)
            else:
                call_results.handle_missing_task(ctx, input)
        case inputs.StartRun() if input.direct_call or (ctx.state.run and ctx.run.origin.is_direct):
            direct.start(ctx, input)
        case inputs.StartRun():
            run_start.start(ctx, input)
        case inputs.StartQueuedRun():
            run_start.start_next(ctx)
        case inputs.DeliverMessage() | inputs.RegisterAgent() if not ctx.live_run:
            pass  # Another run of the tree sent it just before a usage limit ended this run, in the same transaction.
        case inputs.DeliverMessage() if ctx.run.origin.is_direct:
            raise Conflict(direct.TAKES_NO_MESSAGE)
        case inputs.DeliverMessage():
            ctx.add_sources(input.sources)
            ctx.add_message(input.text, input.sender, input.files, input.message_ids)
        case inputs.ResolveAsk():
            asks.resolve(ctx, input)
        case inputs.TakeCalls():
            http_callers.take(ctx, input)
        case inputs.ReportResults():
            http_callers.report(ctx, input)
        case inputs.CancelRun():
            run_end.cancel(ctx, input)
        case inputs.Tick():
            model_requests.retry_if_due(ctx)
            timers.end_due_waits(ctx)
            asks.expire_due(ctx)
            child_tools.expire_question_if_due(ctx)
            http_callers.end_if_caller_left(ctx)
        case inputs.ChildChanged():
            supervision.handle_child_changed(ctx, input)
        case inputs.ChildEnded():
            supervision.handle_child_ended(ctx, input)
        case inputs.ParentAnswered():
            child_tools.handle_parent_answer(ctx, input)
        case inputs.ParentWaiting():
            child_tools.handle_parent_waiting(ctx, input)
        case inputs.RegisterAgent():
            ctx.register_agent(input.name, input.agent)
        case inputs.RaiseLimits():
            usage_limits.handle_raise(ctx, input)
        case inputs.RaiseRefused():
            if ctx.live_run and ctx.run.id == input.run_id:
                run_end.fail(ctx, input.error, "usage_limit")
        case inputs.InternalError():
            if ctx.live_run:
                run_end.fail(ctx, input.error, "internal_error")
        case _:
            assert_never(input)


def _advance_calls(ctx: DecisionContext) -> None:
    """Moves on the open tool calls that the input has unblocked."""
    if (run := ctx.live_run) and run.held and run.calls:
        replies.start_calls_within_limits(ctx, run.unreadable)
    if (run := ctx.live_run) and run.calls:
        dispatch.start_next_ordered_call(ctx)
        if ctx.state.has_children:
            supervision.end_due_waits(ctx)
        if (calls := ctx.run.calls) and calls[0].caller_tool and run.is_served:
            callers.release_to_served_agent(ctx)


def _advance_run(ctx: DecisionContext) -> None:
    """A live run that has no open call makes its next model call, or ends if it was cancelled."""
    run = ctx.live_run
    if run is None or run.request or run.calls:
        return
    if run.cancelled_by is not None:
        if not run.children:
            run_end.end_cancelled(ctx)
    elif run.caller and run.caller.denied_steps >= http_callers.MAX_DENIED_STEPS:
        http_callers.fail_after_denials(ctx)
    elif run.origin.is_direct:
        direct.complete(ctx)
    elif not (run.resting and turn_end.keeps_waiting_for_children(ctx)):
        reports.add_unread_to_transcript(ctx)
        model_requests.start_next_call(ctx)


def _notify_parent(ctx: DecisionContext, before: Run | None) -> None:
    if (run := ctx.live_run) and (parent_id := run.origin.parent_id) is not None:
        status = _status_for_parent(run)
        if status != _status_for_parent(before):
            ctx.effects.append(SendInput(parent_id, inputs.ChildChanged(ctx.state.id, run.id, *status)))


def _status_for_parent(run: Run | None) -> tuple[bool, str | None]:
    """Whether the run is parked, and its open question to its parent."""
    asking = run and run.asking_parent
    return run is not None and run.parked, asking[1].question if asking else None
