"""What an attempt at a model call sets aside before it goes out, and what it is charged when it ends."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from handrail.wire import Failure, Usage
from handrail_server.agents.config.model_specs import Price
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import AttemptCharged
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.limits.amounts import Amount, Reservation
from handrail_server.runs.engine.model import retries
from handrail_server.runs.engine.model.context_window import bytes_per_token


def reserve(t: DecisionContext, size: int, max_tokens: int, prompt: str | None = None) -> Reservation:
    """No token is shorter than a byte. With `prompt`, the request may begin with one that the provider has counted."""
    terms, measure, tokens = t.terms, t.state.measure, size
    if measure and measure.prompt == prompt:
        tokens = measure.tokens + max(size - measure.size, 0)
    if terms.is_window_confirmed:
        tokens = min(tokens, terms.context.tokens)
    return Reservation(size, tokens, max_tokens, terms.digest, terms.price.worst_cost(tokens, max_tokens, t.world.now))


def reserve_fitting(
    t: DecisionContext, size: int, most: int, least: int, prompt: str, fits_limits: Callable[[Amount], bool]
) -> Reservation:
    """The reservation with the largest `max_tokens`, from `least` to `most`, that leaves room for others.

    It takes at most half of what is left of a limit or the budget. The rest is for a retry, since an attempt that
    breaks off is charged in full, and for calls that run beside this one.
    """
    largest = reserve(t, size, most, prompt)
    unspent, least_cost = t.world.unspent_budget(), reserve(t, size, least, prompt).cost
    if unspent is not None and (least_cost or 0) > unspent:
        unspent = None  # The call waits for a larger budget, which may have room for all of it.

    def fits(reserved: Reservation) -> bool:
        twice = reserved.amount.plus(reserved.amount)
        return fits_limits(twice) and (unspent is None or twice.max_cost_usd <= unspent)

    if not fits(largest):
        fitting = bisect_left(range(least, most), True, key=lambda tokens: not fits(reserve(t, size, tokens, prompt)))
        largest = reserve(t, size, least + max(fitting - 1, 0), prompt)
    return replace(largest, least_cost=least_cost)


def should_shrink(t: DecisionContext, reserved: Reservation) -> bool:
    """Whether other calls have spent so much of the budget that this one fits only with a smaller `max_tokens`."""
    unspent = None if reserved.least_cost is None else t.world.unspent_budget()
    return reserved.fits_only_smaller(unspent)


def price_if_new(t: DecisionContext) -> Price | None:
    return None if t.terms.price == t.run.price else t.terms.price


def for_reply(t: DecisionContext, reported: Usage | None, reply_bytes: int) -> dict[str, Any]:
    """The fields of an event that charges for a reply."""
    if reported and (reported.input_tokens or reported.output_tokens):
        return _priced(t, reported, estimated=False)
    estimate = _estimate(t, -(-reply_bytes // 4))
    return _priced(t, replace(estimate, cost_usd=reported.cost_usd) if reported else estimate, estimated=True)


def charge_failure(t: DecisionContext, failure: Failure) -> None:
    """A provider bills nothing for a request that it turns away. Any other may have been worked on to its end."""
    if failure.usage is not None:
        t.record(AttemptCharged(**_priced(t, failure.usage, estimated=False)))
    elif failure.began or retries.is_broken_off(failure):
        charge_lost(t)
    else:
        t.record(AttemptCharged(**_priced(t, Usage(), estimated=False)))


def charge_lost(t: DecisionContext) -> None:
    t.record(AttemptCharged(**_priced(t, _estimate(t, None), estimated=True)))


def charge_if_out(t: DecisionContext) -> None:
    """For an attempt that is given up: its reply will never be read, and will be billed all the same."""
    if t.run.reserved and t.world.is_held_by_worker(str(TaskId.of(t.run))):
        charge_lost(t)


def _estimate(t: DecisionContext, output_tokens: int | None) -> Usage:
    assert t.run.request
    reserved = t.run.request.reserved
    input_tokens = min(round(reserved.size / bytes_per_token(t.state)), reserved.input_tokens)
    return Usage(input_tokens, min(output_tokens or reserved.max_tokens, reserved.max_tokens))


def _priced(t: DecisionContext, usage: Usage, *, estimated: bool) -> dict[str, Any]:
    assert t.run.price
    return {"usage": usage, "cost": t.run.price.cost(usage, t.world.now), "estimated": estimated}
