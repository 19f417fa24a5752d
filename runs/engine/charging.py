"""What an attempt at a model call sets aside before it goes out, and what it is charged when it ends."""

from typing import Any

from agents.model_terms import Price
from handrail.wire import Failure, Usage
from runs.engine import retries
from runs.engine.amounts import Reservation
from runs.engine.events import AttemptCharged
from runs.engine.task_ids import TaskId
from runs.engine.transition import Transition
from runs.engine.window import bytes_per_token


def reserve(t: Transition, size: int, max_tokens: int, prompt: str | None = None) -> Reservation:
    """No token is shorter than a byte. With `prompt`, the request may begin with one that the provider has counted."""
    terms, measure, tokens = t.terms, t.state.measure, size
    if measure and measure.prompt == prompt:
        tokens = measure.tokens + max(size - measure.size, 0)
    if terms.is_window_sure:
        tokens = min(tokens, terms.context.tokens)
    return Reservation(size, tokens, max_tokens, terms.digest, terms.price.worst_cost(tokens, max_tokens, t.world.now))


def price_if_new(t: Transition) -> Price | None:
    return None if t.terms.price == t.run.price else t.terms.price


def for_reply(t: Transition, reported: Usage | None, reply_bytes: int) -> dict[str, Any]:
    """The fields of an event that charges for a reply."""
    if reported and (reported.input_tokens or reported.output_tokens):
        return _priced(t, reported, estimated=False)
    return _priced(t, _estimate(t, -(-reply_bytes // 4)), estimated=True)


def charge_failure(t: Transition, failure: Failure) -> None:
    """A provider bills nothing for a request that it turns away. Any other may have been worked on to its end."""
    if failure.usage is not None:
        t.record(AttemptCharged(**_priced(t, failure.usage, estimated=False)))
    elif failure.began or retries.is_broken_off(failure):
        charge_lost(t)
    else:
        t.record(AttemptCharged(**_priced(t, Usage(), estimated=False)))


def charge_lost(t: Transition) -> None:
    t.record(AttemptCharged(**_priced(t, _estimate(t, None), estimated=True)))


def charge_if_out(t: Transition) -> None:
    """For an attempt that is given up: its reply will never be read, and will be billed all the same."""
    if t.run.reserved and t.world.is_out(str(TaskId.of(t.run))):
        charge_lost(t)


def _estimate(t: Transition, output_tokens: int | None) -> Usage:
    assert t.run.request
    reserved = t.run.request.reserved
    input_tokens = min(round(reserved.size / bytes_per_token(t.state)), reserved.input_tokens)
    return Usage(input_tokens, min(output_tokens or reserved.max_tokens, reserved.max_tokens))


def _priced(t: Transition, usage: Usage, *, estimated: bool) -> dict[str, Any]:
    assert t.run.price
    return {"usage": usage, "cost": t.run.price.cost(usage, t.world.now), "estimated": estimated}
