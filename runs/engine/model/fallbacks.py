"""Chooses which model of a chain a call goes to. A chain is the run's own model, followed by its fallbacks.

A step goes through the chain in rounds, and a round tries each model at most once. Between two rounds the agent's retry
rules apply. A model that has an outage also gets a cooldown, during which all of the tenant's runs try it last.
"""

from handrail.wire import DEFAULT_MODEL_TIMEOUT_SECONDS, Failure
from handrail_server.agents.definition import Retry
from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.apply import apply
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import Cooldown, StartCooldown
from handrail_server.runs.engine.core.state import FailedModel
from handrail_server.runs.engine.limits import charging, usage_limits
from handrail_server.runs.engine.model import context_window, prompt_builder, retries

COOLDOWN_MS = 30_000
_MAX_COOLDOWN_MS = 300_000
"""A provider's `Retry-After` can lengthen a cooldown to this."""

_DEFAULT_RETRY = Retry()

_CAUSES = {
    "transport": "a connection error",
    "timeout": "a timeout",
    "empty": "an unusable reply",
    "quota": "a spent quota",
    "overflow": "a request that was too large",
}


def chain_of(ctx: DecisionContext) -> tuple[str, ...]:
    """The models that the run may call. A created agent can't leave `allowed_models` by way of a fallback."""
    config, origin = ctx.world.config, ctx.run.origin
    chain = config.fallback_chain(origin.model)
    if len(chain) == 1 or not origin.dynamic:
        return chain
    allowed, creators_model = ctx.definition.dynamic.allowed_models, ctx.definition.model or config.default_model
    if origin.model == creators_model or origin.model not in allowed:  # The agent has inherited its model.
        return chain
    return tuple(model for model in chain if model in allowed)


def switch_due(ctx: DecisionContext) -> events.ModelSwitched | None:
    """The event that moves the run to the model that it should call now. None if that is its present model."""
    run = ctx.run
    if run.fallback is None and len(ctx.world.config.fallback_chain(run.origin.model)) == 1:
        return None
    chosen, passed_over = _choose(ctx)
    model = chosen or run.origin.model
    if model == run.model:
        return None
    chain = chain_of(ctx)
    reason = "; ".join(passed_over[earlier] for earlier in chain[: chain.index(model)])
    return events.ModelSwitched(model, run.model, reason or None)


def has_untried_model(ctx: DecisionContext) -> bool:
    """Whether the present round has a model left that can take the call."""
    return _choose(ctx)[0] is not None


def has_failed(ctx: DecisionContext) -> bool:
    """Whether the run's present model may not be called again in this round."""
    return any(each.model == ctx.run.model for each in ctx.run.failed_models)


def end_round(ctx: DecisionContext, last_error: str = "") -> None:
    """Applies the retry rules to a round that has no model left: the run waits for the next round, or fails."""
    passed_over, rounds, max_retries = _choose(ctx)[1], ctx.run.failed_rounds, ctx.definition.retry.max_retries
    error = f"No model could answer: {'; '.join(passed_over[model] for model in chain_of(ctx))}.{last_error}"
    due = [each.retry_at for each in ctx.run.failed_models if each.retry_at is not None]
    if not due or rounds >= max_retries:
        run_end.fail(ctx, error + (f" (after {rounds + 1} rounds)" if rounds else ""), "model_error")
    else:
        # The last retry waits for every model's `Retry-After`, so that a quick fallback can't use up all the retries.
        retries.schedule(ctx, error, rounds, (max(due) if rounds + 1 == max_retries else min(due)) - ctx.world.now)


def can_divert(ctx: DecisionContext) -> bool:
    """Whether a task that is queued now should be planned again if its model gets a cooldown."""
    return len(chain_of(ctx)) > 1 and ctx.run.model not in ctx.world.cooldowns()


def applies_to(ctx: DecisionContext, failure: Failure) -> bool:
    """Whether the failure passes the call on along the chain.

    Nearly any failure of a fallback does, so that a broken fallback can't end a run that a retry would have saved. A
    reply that the provider has refused or filtered does not, because that is a verdict on its content. Nor does a
    file that can't be fetched, because every model would need it.
    """
    if failure.file_unavailable:
        return False
    if ctx.run.fallback is None:
        is_worth_passing_on = failure.error_type == "quota" or retries.is_transient(failure, ctx.definition.retry)
        return len(chain_of(ctx)) > 1 and is_worth_passing_on
    was_answered = failure.began or bool(failure.usage and failure.usage.input_tokens)
    return not (failure.error_type == "refused" and was_answered)


def record_failure(ctx: DecisionContext, failure: Failure, error: str) -> None:
    """Takes the model out of this round. If the fault is not the request's own, other runs avoid the model too."""
    assert ctx.run.request
    now, asked_ms, cause = ctx.world.now, retries.retry_after_ms(failure), _cause_of(failure)
    retry_at = now + asked_ms if retries.is_transient(failure, ctx.definition.retry) else None
    ctx.record(events.ModelFailed(FailedModel(ctx.run.model, cause, retry_at), ctx.run.request.attempt, error))
    if _is_outage(ctx, failure):
        until = now + min(max(asked_ms, COOLDOWN_MS), _MAX_COOLDOWN_MS)
        ctx.effects.append(StartCooldown(ctx.run.model, Cooldown(until, cause)))


def _is_outage(ctx: DecisionContext, failure: Failure) -> bool:
    """Whether other agents' calls would fail too. One agent's prompt, `timeout` or `retry` must not decide that."""
    if retries.timed_out(failure):
        seconds = ctx.definition.model_settings.timeout
        return seconds is None or seconds >= DEFAULT_MODEL_TIMEOUT_SECONDS
    if failure.error_type == "empty":
        return False
    return failure.error_type == "quota" or retries.is_transient(failure, _DEFAULT_RETRY)


def _cause_of(failure: Failure) -> str:
    """Other runs and telemetry see the cause, so it has none of the provider's text, which may quote the prompt."""
    if cause := _CAUSES.get(failure.error_type or ""):
        return cause
    return f"HTTP {status}" if (status := retries.status_of(failure)) else "an error"


def _choose(ctx: DecisionContext) -> tuple[str | None, dict[str, str]]:
    """The model to call, if the round has one left, and for each model that was passed over, why.

    Models with a cooldown come last, and among them the one whose cooldown ends first.
    """
    chain, cooldowns = chain_of(ctx), ctx.world.cooldowns()
    failed = {each.model: each.cause for each in ctx.run.failed_models}
    causes = {model: cooldown.cause for model, cooldown in cooldowns.items()} | failed
    passed_over = {model: f"'{model}' failed with {causes[model]}" for model in chain if model in causes}
    untried = [model for model in chain if model not in failed]
    for model in sorted(untried, key=lambda model: cooldowns[model].until if model in cooldowns else 0):
        if model == ctx.run.origin.model or (obstacle := _obstacle(ctx, model)) is None:
            return model, passed_over
        passed_over[model] = f"'{model}' {obstacle}"
    return None, passed_over


def _obstacle(ctx: DecisionContext, model: str) -> str | None:
    """Why planning the call for this fallback would fail or block the run. None if it would not."""
    if model != ctx.run.model:  # Plan on a copy of the state, so that nothing is recorded.
        raised = ctx.raised
        ctx = DecisionContext(apply(ctx.state, events.ModelSwitched(model, ctx.run.model, "A trial")), ctx.world)
        ctx.raised = raised
    if usage_limits.unpriced_model_error(ctx):
        return "is unpriced, and a budget or a cost limit applies"
    prompt = prompt_builder.prompt_for(ctx)
    window = context_window.window_for(ctx, prompt)
    if not ctx.model_spec.is_provisional and context_window.too_large_error(ctx, prompt, window):
        return "has too small a context window"
    least = charging.reserve(ctx, prompt.size + ctx.state.size, window.min_tokens, prompt.digest)
    if limit := usage_limits.fatal_token_or_cost_limit(ctx, least.amount):
        return f"could exceed the usage limit {limit}"
    if (unspent := ctx.world.unspent_budget()) is not None and (least.cost or 0) > unspent:
        return "could exceed the monthly budget"
    return None
