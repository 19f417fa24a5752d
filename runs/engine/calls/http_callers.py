"""Delivers calls to a caller that comes over HTTP. `calls.callers` has what all kinds of caller share.

Such a caller pulls. Allowed calls stay `OnRelease` until a request that is listening takes them, so no call is released
while nobody listens, and no two listeners get the same one. Nothing tells the engine that a caller has gone, so each
wait for it has a deadline. A wait for people has none.
"""

from handrail.wire import to_json
from handrail_server.runs.engine.calls import callers
from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.inputs import ReportResults, TakeCalls
from handrail_server.runs.engine.core.state import Call, CallerWait, Run
from handrail_server.runs.engine.core.waits import OnCaller
from handrail_server.runs.engine.model import caller_prompts
from handrail_server.tenants.base.errors import Conflict

_HOUR_MS = 3_600_000
PATIENCE_MS: dict[CallerWait, int] = {"results": _HOUR_MS, "take": 24 * _HOUR_MS}
MAX_DENIED_STEPS = 5
"""How many replies may have a call of the caller's denied, before any call is released."""


def take(ctx: DecisionContext, input: TakeCalls) -> None:
    """Releases the turn's calls if all are decided. Otherwise nothing happens, and the listener waits on."""
    run = ctx.live_run
    if not (run and run.id == input.run_id and run.caller and input.step in (None, run.step)):
        return
    if not run.is_served and callers.release(ctx) and all(map(_is_output, ctx.run.calls)):
        _complete_with_output(ctx)


def report(ctx: DecisionContext, input: ReportResults) -> None:
    """Closes all calls of the step, with the results that the caller has for them or as unreported."""
    run = ctx.live_run
    if not (run and run.id == input.run_id and run.step == input.step and _wait_of(run) in ("take", "results")):
        raise Conflict(f"Run {input.run_id} does not wait for the results of step {input.step}.")
    results = {result.id: result for result in input.results}
    reported = [call for call in run.calls if call.id in results and isinstance(call.on, OnCaller)]
    ctx.record(events.ResultsReported(tuple(call.id for call in reported)))
    for call in reported:
        callers.give_result(ctx, call, results[call.id])
    _close_unreported(ctx, "The caller went on without it.")
    if input.request:
        caller_prompts.declare(ctx, input.request)
    if input.history:
        caller_prompts.record_history(ctx, caller_prompts.place_history(ctx, input.history, run.origin.model))
    for message in input.messages:
        ctx.add_message(message.content, input.sender, message.files)


def fail_after_denials(ctx: DecisionContext) -> None:
    """The caller waits for one reply all this time, and pays for every step."""
    error = f"The model went on making calls that were denied, in {MAX_DENIED_STEPS} of its replies."
    run_end.fail(ctx, error, "denied")


def sync_deadline(ctx: DecisionContext) -> None:
    """Call it at the end of each decision. Records what the run now needs of its caller, if that has changed."""
    run = ctx.run
    assert run.caller
    if (wait := _wait_of(run)) != run.caller.waits_for:
        ctx.record(events.WaitingForCaller(wait, ctx.world.now + PATIENCE_MS[wait] if wait in PATIENCE_MS else None))


def end_if_caller_left(ctx: DecisionContext) -> None:
    """Many programs stop after a tool call on purpose, so this is no failure."""
    run = ctx.live_run
    if not (run and run.caller and run.caller.until and run.caller.until <= ctx.world.now):
        return
    if (wait := _wait_of(run)) is None or wait != run.caller.waits_for:  # Another timer has just moved the run on.
        return
    if wait == "results" and any(map(_is_output, run.calls)):
        _complete_with_output(ctx)
        return
    ctx.record(events.CallerLeft(wait))
    _close_unreported(ctx, "The caller did not come back.")
    run_end.go_idle(ctx, "")


def _wait_of(run: Run) -> CallerWait | None:
    assert run.caller
    if run.calls and not run.is_served:
        if isinstance(run.calls[0].on, OnCaller):
            return "results"
        if callers.are_all_allowed(run):
            return "take"
    # Without a call or a history of the caller's, the run is as useful as any other once people have decided.
    needs_caller = run.caller.owns_history or any(call.caller_tool for call in run.calls)
    return "people" if needs_caller and run.parked else None


def _is_output(call: Call) -> bool:
    return call.caller_tool is not None and not call.caller_tool.side_effect


def _complete_with_output(ctx: DecisionContext) -> None:
    """No result follows typed output. The call still gets one, so that the history stays valid."""
    outputs = list(filter(_is_output, ctx.run.calls))
    for call in outputs:
        ctx.give_result(call, "The caller was given this as the result.")
    _close_unreported(ctx, "The caller did not come back.")
    run_end.complete(ctx, to_json(outputs[0].arguments))


def _close_unreported(ctx: DecisionContext, why: str) -> None:
    for call in ctx.run.calls:
        if isinstance(call.on, OnCaller):
            callers.close_unreported(ctx, call, "unknown_outcome", why)
        else:
            ctx.give_error(call, f"{call.name} did not run. {why}")
