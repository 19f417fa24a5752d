"""What an attempt at a model call reserves before it is sent, and what it is charged when it ends."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from handrail.providers import OPENAI_COMPATIBLE
from handrail.wire import Failure, ModelUsage, Usage
from handrail_server.agents.config.model_specs import Price
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import AttemptCharged
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.limits import usage_limits
from handrail_server.runs.engine.limits.amounts import UNKNOWN_COST, Amount, ModelCharge, Reservation
from handrail_server.runs.engine.model import retries
from handrail_server.runs.engine.model.context_window import USUAL_BYTES_PER_TOKEN, bytes_per_token

_MAX_PRICED_REQUESTS = 100
_MAX_NAME_CHARS = 100


class Charge(NamedTuple):
    """What an attempt is charged. The events that record it have the same fields."""

    usage: Usage
    cost: int | None
    estimated: bool
    cache_savings: int
    by_model: tuple[ModelCharge, ...] = ()


def reserve(ctx: DecisionContext, size: int, max_tokens: int, prompt: str | None = None) -> Reservation:
    """The worst case of a request of `size` bytes, in which each byte is one token.

    If the provider has counted an earlier request with the same `prompt` digest, this request begins with that one. The
    worst case then applies only to the bytes that were added since.
    """
    spec, counted, tokens = ctx.model_spec, ctx.state.measure, size
    if counted and counted.prompt == prompt:
        tokens = counted.tokens + max(size - counted.size, 0)
    if spec.is_window_confirmed:
        tokens = min(tokens, spec.context.tokens)
    cost = spec.price.worst_cost(tokens, max_tokens, ctx.world.now)
    if cost is None and ctx.run.is_served and usage_limits.cap_on_cost(ctx):
        cost = UNKNOWN_COST
    return Reservation(size, tokens, max_tokens, spec.digest, cost)


def reserve_largest_that_fits(
    ctx: DecisionContext,
    size: int,
    min_tokens: int,
    max_tokens: int,
    prompt: str,
    fits_limits: Callable[[Amount], bool] | None,
) -> Reservation:
    """Reserves the largest `max_tokens` in the range that takes at most half of what is left of a limit or the budget.

    The other half is for parallel calls, and for a retry, since an attempt that breaks off is charged in full.
    """
    reserved = reserve(ctx, size, max_tokens, prompt)
    least_cost = None
    if reserved.cost is not None:  # Needed even without a budget, because one can be set while the call is queued.
        least_cost = ctx.model_spec.price.worst_cost(reserved.input_tokens, min_tokens, ctx.world.now)
    unspent = ctx.world.unspent_budget()
    if unspent is not None and (least_cost or 0) > unspent:
        unspent = None  # The call must wait for a larger budget anyway, which may have room for all of it.

    def fits(candidate: Reservation) -> bool:
        twice = candidate.amount.plus(candidate.amount)
        return (fits_limits is None or fits_limits(twice)) and (unspent is None or twice.max_cost_usd <= unspent)

    if (fits_limits or unspent is not None) and not fits(reserved):
        candidates = range(min_tokens, max_tokens)
        fitting = bisect_left(candidates, True, key=lambda tokens: not fits(reserve(ctx, size, tokens, prompt)))
        reserved = reserve(ctx, size, min_tokens + max(fitting - 1, 0), prompt)
    return replace(reserved, least_cost=least_cost)


def should_shrink(ctx: DecisionContext, reserved: Reservation) -> bool:
    """Whether other calls have spent so much of the budget that this one fits only with a smaller `max_tokens`."""
    unspent = None if reserved.least_cost is None else ctx.world.unspent_budget()
    return reserved.fits_only_smaller(unspent)


def price_if_new(ctx: DecisionContext) -> Price | None:
    """The model's price, unless the run has already recorded that price."""
    price = ctx.model_spec.price
    return None if price == ctx.run.price else price


def for_reply(ctx: DecisionContext, reported: Usage | None, reply_bytes: int) -> Charge:
    """The charge for a reply: by the usage that the provider reported, or else by an estimate from the sizes."""
    if reported and (reported.input_tokens or reported.output_tokens):
        return _priced(ctx, reported, estimated=False)
    if reported == Usage() and ctx.run.all_calls_shown:  # The served agent had its answer, and called no model.
        return Charge(reported, 0, False, 0)
    estimate = _estimate(ctx, math.ceil(reply_bytes / USUAL_BYTES_PER_TOKEN))
    return _priced(ctx, replace(estimate, cost_usd=reported.cost_usd) if reported else estimate, estimated=True)


def charge_attempt(ctx: DecisionContext, charge: Charge) -> None:
    """Records the cost of an attempt that gave no usable reply."""
    ctx.record(AttemptCharged(**charge._asdict(), fallback=ctx.run.fallback))


def charge_released_calls(ctx: DecisionContext, usage: Usage | None) -> Charge | None:
    """Charges the model calls that a served agent's tools have made."""
    if not usage or usage == Usage():
        return None
    charge_attempt(ctx, charge := _priced(ctx, usage, estimated=False))
    return charge


def unpriced_usage_error(ctx: DecisionContext, charge: Charge | None) -> str | None:
    """A served agent's models are known only once it has used them. If one has no price, no cap on cost can hold."""
    if not (charge and charge.cost is None and ctx.run.is_served and ctx.run.cancelled_by is None):
        return None
    model = next((part.model for part in charge.by_model if part.cost is None), ctx.run.model)
    return usage_limits.unpriced_error(ctx, model)


def charge_failure(ctx: DecisionContext, failure: Failure) -> None:
    """A provider bills nothing for a request that it rejects. After any other failure it may have done all the work."""
    if failure.usage is not None:
        charge_attempt(ctx, _priced(ctx, failure.usage, estimated=False))
    elif failure.began or retries.got_no_answer(failure):
        charge_lost(ctx)
    else:
        charge_attempt(ctx, _priced(ctx, Usage(), estimated=False))


def charge_lost(ctx: DecisionContext) -> None:
    """Charges an attempt whose usage is unknown, as if the model had written all of `max_tokens`."""
    charge_attempt(ctx, _priced(ctx, _estimate(ctx, None), estimated=True))


def charge_if_held_by_worker(ctx: DecisionContext) -> None:
    """Charges an attempt that the run gives up. Its reply will never be read, but the provider will bill it."""
    if ctx.run.reserved and ctx.world.is_held_by_worker(str(TaskId.of(ctx.run))):
        charge_lost(ctx)


def _estimate(ctx: DecisionContext, output_tokens: int | None) -> Usage:
    assert ctx.run.request
    reserved = ctx.run.request.reserved
    input_tokens = min(round(reserved.size / bytes_per_token(ctx.state)), reserved.input_tokens)
    return Usage(input_tokens, min(output_tokens or reserved.max_tokens, reserved.max_tokens))


def _priced(ctx: DecisionContext, usage: Usage, *, estimated: bool) -> Charge:
    assert ctx.run.price
    price, now = ctx.run.price, ctx.world.now
    if usage.by_model:
        if ctx.run.is_served and len(usage.by_model) <= _MAX_PRICED_REQUESTS:
            charge = _priced_by_model(ctx, price, usage)
            # A bill for the whole is divided only if each of its parts has a bill too.
            if not usage.cost_usd or all(part.usage.cost_usd for part in charge.by_model):
                return charge
        usage = replace(usage, by_model=())
    return Charge(usage, price.cost(usage, now), estimated, price.cache_savings(usage, now))


def _priced_by_model(ctx: DecisionContext, own: Price, usage: Usage) -> Charge:
    """Prices each request of a served agent by its model. The agent's `own` price is for whatever that leaves."""
    now = ctx.world.now
    priced = [(_name_of(each), _price_of(ctx, each) or own, each.usage) for each in usage.by_model]
    counts = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    rest = [max(getattr(usage, name) - sum(getattr(used, name) for *_, used in priced), 0) for name in counts]
    if any(rest):
        priced.append((ctx.run.model, own, Usage(rest[0], rest[1], rest[2], rest[3])))
    parts = tuple(
        ModelCharge(name, used, price.cost(used, now), price.cache_savings(used, now)) for name, price, used in priced
    )
    total = None if any(part.cost is None for part in parts) else sum(part.cost or 0 for part in parts)
    return Charge(usage, total, False, sum(part.cache_savings for part in parts), parts)


def _name_of(request: ModelUsage) -> str:
    return f"{request.provider}/{request.model_id}"[:_MAX_NAME_CHARS]


def _price_of(ctx: DecisionContext, request: ModelUsage) -> Price | None:
    """The owner's price for the model's name, or else the catalogue's for its host or its provider."""
    name, of_owner = f"{request.provider}/{request.model_id}", ctx.world.config.installation.prices
    if fixed := of_owner.get(name) or of_owner.get(request.model_id):
        return Price("worker", name, usd_per_mtok=fixed)
    at_host = [Price(OPENAI_COMPATIBLE, request.model_id, request.base_url)] if request.base_url else []
    known = (price for price in (*at_host, Price("worker", name)) if price.cost(Usage(), ctx.world.now) is not None)
    return next(known, None)
