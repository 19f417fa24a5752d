"""Plans a run's next model call, and sends its attempts. `model.results` handles what comes back.

A model call is either a step, or a summary of the history that compaction needs before the step.
"""

from typing import Any

from msgspec.structs import replace

from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import CallerWork, ModelWork, StartTask, StorePrompt
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.state import Origin
from handrail_server.runs.engine.limits import charging, usage_limits, user_budgets
from handrail_server.runs.engine.limits.amounts import Reservation
from handrail_server.runs.engine.model import caller_prompts, compaction, context_window, fallbacks, prompt_builder
from handrail_server.runs.engine.model.context_window import ContextWindow
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import SlidingWindow

_SURELY_FITS = 0.1
"""A request within this share of the window is safe to send, because compaction never starts that early."""


def start_next_call(ctx: DecisionContext) -> None:
    """Sends the next step's request or a summary's, holds the run for a usage limit, or fails the run.

    It plans from the present state alone, so a call that had to wait is planned again from the beginning.
    """
    run = ctx.run
    step = run.step if run.withdrawn else run.step + 1
    if ctx.agent.removed:
        return run_end.fail(ctx, f"The agent '{ctx.agent.name}' was removed, so its run can't go on.", "agent_removed")
    if step - run.first_step > (limit := ctx.definition.max_steps):
        return run_end.fail(ctx, f"The run had not finished after max_steps={limit} model calls.", "max_steps")
    if switch := fallbacks.switch_due(ctx):
        ctx.record(switch)
    if error := usage_limits.unpriced_model_error(ctx):
        return run_end.fail(ctx, error, "unpriced")
    prompt = prompt_builder.prompt_for(ctx)
    if run.caller:
        prompt = caller_prompts.with_request(ctx, prompt)
    window = context_window.window_for(ctx, prompt)
    if run.is_served:  # A served agent manages its own context.
        return _request_step(ctx, step, prompt, _reserve(ctx, prompt, window))
    if ctx.model_spec.is_provisional and prompt.size + ctx.state.size > window.room(_SURELY_FITS):
        # The window is only a guess until the endpoint has been asked for it. No spec has an empty digest, so the task
        # then counts as outdated, and comes back to be planned again.
        return _request_step(ctx, step, prompt, replace(_reserve(ctx, prompt, window), terms=""))
    if error := context_window.too_large_error(ctx, prompt, window):
        return run_end.fail(ctx, error, "context_overflow")
    if (rules := ctx.compaction_rules) and (summary := compaction.make_room(ctx, prompt, window, rules)):
        return _request_summary(ctx, prompt, summary)
    return _request_step(ctx, step, prompt, _reserve(ctx, prompt, window))


def retry_if_due(ctx: DecisionContext) -> None:
    run = ctx.live_run
    if run and run.request and run.request.retry_at is not None and run.request.retry_at <= ctx.world.now:
        send_again(ctx)


def send_again(ctx: DecisionContext) -> None:
    """Sends another attempt at the same request. If its plan no longer holds, withdraws the request instead."""
    assert ctx.run.request
    if switch := fallbacks.switch_due(ctx):
        ctx.record(events.RequestWithdrawn(f"The call goes to the model '{switch.model}' instead."))
    elif is_outdated(ctx):
        ctx.record(events.RequestWithdrawn("The model's limits or prices have changed."))
    elif charging.should_shrink(ctx, ctx.run.request.reserved):
        ctx.record(events.RequestWithdrawn("The monthly budget has room only for a smaller `max_tokens`."))
    elif not usage_limits.fits(ctx, ctx.run.request.reserved.amount):
        ctx.record(events.RequestWithdrawn("Another attempt doesn't fit the usage limits."))
    else:
        ctx.record(events.TaskSent(None, ctx.run.request.attempt + 1))
        _start_task(ctx)


def is_outdated(ctx: DecisionContext) -> bool:
    """Whether the model's limits or price have changed since the request was planned, or a price is now required."""
    assert ctx.run.request
    reserved = ctx.run.request.reserved
    return reserved.terms != ctx.model_spec.digest or (reserved.cost is None and bool(usage_limits.cap_on_cost(ctx)))


def _reserve(ctx: DecisionContext, prompt: Prompt, window: ContextWindow) -> Reservation:
    """Chooses the step's `max_tokens`, and reserves the worst case with it."""
    size = prompt.size + ctx.state.size
    # A sliding window sends only the end of the history, whose size isn't known here.
    max_tokens = window.max_tokens_beside(0 if prompt.window else size)
    if max_tokens == window.min_tokens:
        return charging.reserve(ctx, size, max_tokens, prompt.digest)
    fits_limits = usage_limits.token_and_cost_check(ctx)
    return charging.reserve_largest_that_fits(ctx, size, window.min_tokens, max_tokens, prompt.digest, fits_limits)


def _request_step(ctx: DecisionContext, step: int, prompt: Prompt, reserved: Reservation) -> None:
    if not usage_limits.enforce(ctx, reserved.amount):
        return
    run, state = ctx.run, ctx.state
    request = events.LlmRequest(
        step=step,
        turn=state.turn,
        model=run.model,
        message_count=state.message_count,
        prompt=prompt.digest,
        reserved=reserved,
        view=state.view,
        slide=SlidingWindow(run.input_place.turn, step - 1 - run.input_step) if prompt.window else None,
        price=charging.price_if_new(ctx),
        fallback=run.fallback,
    )
    ctx.effects.append(StorePrompt(prompt))
    ctx.record(request)
    _start_task(ctx)


def _request_summary(ctx: DecisionContext, prompt: Prompt, summary: compaction.SummaryRequest) -> None:
    reserved = charging.reserve(ctx, summary.plan.room + compaction.INSTRUCTION_BYTES, summary.max_tokens)
    if usage_limits.enforce(ctx, reserved.amount):
        ctx.effects.append(StorePrompt(prompt))
        price = charging.price_if_new(ctx)
        ctx.record(events.CompactionRequested(summary.plan, prompt.digest, reserved, price, ctx.run.fallback))
        _start_task(ctx)


def _start_task(ctx: DecisionContext) -> None:
    run, state, origin = ctx.run, ctx.state, ctx.run.origin
    assert run.request
    if ctx.world.config.has_user_budgets:
        user_budgets.reserve(ctx, run.request.reserved)
    work = ModelWork(
        agent_id=state.agent_id,
        step=run.step,
        turn=state.turn - 1,
        prompt=run.prompt,
        reserved=run.request.reserved,
        stamp=ctx.world.config.stamp(run.model) if run.request.reserved.terms else "",
        view=state.view,
        slide=run.request.slide,
        summary=run.request.summary,
        name=origin.dynamic.name if origin.dynamic else None,
        for_code=facts_for_code(origin) if run.is_served else None,
        trace_id=origin.trace_id,
        can_divert=fallbacks.can_divert(ctx),
        has_files=state.has_files,
        caller=CallerWork(origin.ancestors, run.all_calls_shown, run.checkpoint) if run.is_served else None,
    )
    ctx.effects.append(StartTask(str(TaskId.of(run)), run.model, work, origin.priority))
    if run.failed_models and fallbacks.has_failed(ctx):
        # The round's last fallbacks have become unusable. Ending the round drops the task before it is stored.
        ctx.record(events.TaskLost(None, run.request.attempt, "unsent"))
        fallbacks.end_round(ctx)


def facts_for_code(origin: Origin) -> dict[str, Any]:
    return {name: getattr(origin, name) for name in ("conversation_key", "metadata", "user", "started_by")}
