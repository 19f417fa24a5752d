"""Ends a run: by completion, failure or cancellation.

However a run ends, each open call gets a result, each open ask is closed, and each busy child is cancelled.
"""

from msgspec.structs import replace

from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.children import reports
from handrail_server.runs.engine.core import events
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import SendInput
from handrail_server.runs.engine.core.ids import TaskId, open_tasks
from handrail_server.runs.engine.core.inputs import CancelRun, ChildEnded, StartQueuedRun
from handrail_server.runs.engine.core.state import Call, ChildReport
from handrail_server.runs.engine.core.waits import OnCaller, OnChild, OnTask
from handrail_server.runs.engine.limits import charging

NEVER_RAN = "cancelled before it ran"
MAY_HAVE_RUN = "cancelled; it may have run"


def complete(ctx: DecisionContext, output: str, *, closes: bool = False) -> None:
    _end(ctx, events.RunCompleted(output, closes=closes))


def go_idle(ctx: DecisionContext, text: str) -> None:
    """Ends the run of a child that has stopped without the `finish` that it owes, or a run whose caller has left."""
    _end(ctx, events.RunCompleted(text, idle=True))


def fail(ctx: DecisionContext, error: str, reason: events.FailureReason) -> None:
    _end(ctx, events.RunFailed(error, reason))


def end_cancelled(ctx: DecisionContext) -> None:
    _end(ctx, events.RunCancelled(f"Cancelled by {ctx.run.cancelled_by}."))


def cancel(ctx: DecisionContext, input: CancelRun) -> None:
    """Without `force`, closes whatever is only waiting, and lets the calls that workers hold come back first."""
    if input.run_id in ctx.state.queue:
        ctx.record(events.RunCancelled(f"Cancelled by {input.by}.", input.run_id), run_id=input.run_id)
        return
    run = ctx.live_run
    if not run or run.id != input.run_id:
        return
    if run.cancelled_by is None or input.force:
        ctx.record(events.CancelRequested(input.by, input.force))
    elif not input.interrupt:
        return
    if input.force:
        end_cancelled(ctx)
        return
    for child_id, child in run.children.items():
        ctx.effects.append(SendInput(child_id, CancelRun(child.run_id, input.by, interrupt=input.interrupt)))
    _end_hold(ctx)
    if run.request:
        # A served agent calls its own tools inside its model call, so interrupting it could cut off a side effect.
        may_interrupt = input.interrupt and not run.is_served
        if may_interrupt or not any(ctx.world.is_held_by_worker(str(task)) for task in open_tasks(run)):
            charging.charge_if_held_by_worker(ctx)
            drop_request(ctx)
    close_waiting_calls(ctx)


def drop_request(ctx: DecisionContext) -> None:
    ctx.drop_tasks()
    ctx.record(events.RequestDropped())


def close_waiting_calls(ctx: DecisionContext) -> None:
    """Gives an error to each call that neither a worker nor a child is working on."""
    for call in ctx.run.calls:
        if not isinstance(call.on, OnChild) and not _is_held_by_worker(ctx, call):
            _close_call(ctx, call)


def _end(ctx: DecisionContext, ending: events.RunCompleted | events.RunFailed | events.RunCancelled) -> None:
    by = ctx.run.cancelled_by or "the end of its parent's run"
    charging.charge_if_held_by_worker(ctx)
    _end_hold(ctx)
    for child_id, child in ctx.run.children.items():
        ctx.effects.append(SendInput(child_id, CancelRun(child.run_id, by, force=True)))
    for call in ctx.run.calls:
        if isinstance(call.on, OnChild) and (report := reports.current_report(ctx, call.on.child_id)):
            reports.give_as_result(
                ctx, call, replace(report, status="cancelled", question=None, error=f"Cancelled by {by}.")
            )
        else:
            _close_call(ctx, call)
    ctx.drop_tasks()
    _count_calls_of_busy_children(ctx)
    ctx.record(ending)
    if (parent_id := ctx.run.origin.parent_id) is not None:
        ctx.effects.append(SendInput(parent_id, ChildEnded(_report_to_parent(ctx, ending))))
    if ctx.state.queue:
        ctx.effects.append(SendInput(ctx.state.id, StartQueuedRun()))


def _count_calls_of_busy_children(ctx: DecisionContext) -> None:
    """Counts the busy children's calls now, because their reports arrive after this run has ended and are ignored."""
    if not ctx.run.children:
        return
    find, root_id = ctx.world.conversation, ctx.run.origin.root_id
    parts = (call_counts.of_child(find, root_id, id, child.run_id) for id, child in ctx.run.children.items())
    if calls := call_counts.add(parts):
        ctx.record(events.SubagentCallsCounted(calls))


def _end_hold(ctx: DecisionContext) -> None:
    if ctx.run.ask_id:
        ctx.close_run_ask("cancelled")
    if ctx.run.held:
        ctx.record(events.HoldEnded())


def _report_to_parent(
    ctx: DecisionContext, ending: events.RunCompleted | events.RunFailed | events.RunCancelled
) -> ChildReport:
    report = ChildReport(ctx.state.id, ctx.run.id, ctx.run.origin.name, ctx.run.state, files=ctx.run.made_files)
    if isinstance(ending, events.RunCompleted):
        return report if ending.idle else replace(report, output=ending.output)
    # After an internal error the definition is not read, because reading it may have been the cause.
    is_ordinary = isinstance(ending, events.RunFailed) and ending.reason != "internal_error"
    if is_ordinary and (advice := ctx.definition.as_child.on_failure):
        return replace(report, advice=advice)
    return replace(report, error=ending.error)


def _close_call(ctx: DecisionContext, call: Call) -> None:
    if call.may_have_run or _is_held_by_worker(ctx, call):
        ctx.give_error(call, MAY_HAVE_RUN)
    else:
        if isinstance(call.on, OnTask | OnCaller):
            ctx.return_shares(call)
        has_begun = call.counted and call.attempt == 0 and not call.caller_tool
        ctx.give_error(call, "cancelled while it waited" if has_begun else NEVER_RAN)


def _is_held_by_worker(ctx: DecisionContext, call: Call) -> bool:
    if isinstance(call.on, OnCaller) and ctx.run.is_served:
        return ctx.world.is_held_by_worker(str(TaskId.of_release(ctx.run, call)))
    return isinstance(call.on, OnTask) and ctx.world.is_held_by_worker(str(TaskId.of(ctx.run, call)))
