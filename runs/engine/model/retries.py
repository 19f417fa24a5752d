"""Decides which failures of a model call are worth another attempt, and after what delay."""

import re

from handrail.wire import Failure
from handrail_server.agents.definition import Retry
from handrail_server.runs.engine.core import events
from handrail_server.runs.engine.core.context import DecisionContext

MAX_LOSSES = 5
"""A task that was lost with this many workers is probably what crashes them, so it is not sent again."""

_MAX_RETRY_AFTER_SECONDS = 86_400

# Workers built on LiteLLM report a failure as text alone, which begins with the name of its exception.
_STATUS_OF_EXCEPTION = {
    "BadRequestError": 400,
    "UnprocessableEntityError": 422,
    "RateLimitError": 429,
    "InternalServerError": 500,
    "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
}
_EXCEPTION = re.compile(r"(?:litellm\.)?(\w+)")


def got_no_answer(failure: Failure) -> bool:
    """Whether the attempt got no proper answer from the provider, not even a rejection."""
    is_broken = failure.error_type in ("transport", "empty") or _exception_of(failure) == "APIConnectionError"
    return is_broken or timed_out(failure)


def timed_out(failure: Failure) -> bool:
    return failure.error_type == "timeout" or _exception_of(failure) == "Timeout"


def status_of(failure: Failure) -> int | None:
    """The HTTP status of the failure, if it has one."""
    return _STATUS_OF_EXCEPTION.get(_exception_of(failure), failure.http_status)


def _exception_of(failure: Failure) -> str:
    """The name of the exception, for a failure that was reported as text alone. Empty for any other."""
    is_text = failure.error_type is None and failure.http_status is None
    return match[1] if is_text and (match := _EXCEPTION.match(failure.error)) else ""


def is_transient(failure: Failure, rules: Retry) -> bool:
    if got_no_answer(failure):
        return True
    if failure.error_type not in (None, "http") or (status := status_of(failure)) is None:
        return False
    return status in rules.on_status if rules.on_status is not None else status in (408, 429) or status >= 500


def retry_after_ms(failure: Failure) -> int:
    """How long the provider has asked to be left alone, up to one day."""
    return round(min(failure.retry_after or 0, _MAX_RETRY_AFTER_SECONDS) * 1000)


def backoff_ms(rules: Retry, earlier_failures: int, jitter: float) -> int:
    """The delay grows exponentially with the number of failures."""
    seconds = min(rules.initial_delay * rules.multiplier**earlier_failures, rules.max_delay)
    if rules.jitter:
        seconds *= jitter
    return round(seconds * 1000)


def schedule(ctx: DecisionContext, error: str, earlier_failures: int, least_delay_ms: int) -> None:
    """Makes the run wait before the next attempt at its request."""
    ctx.drop_tasks()
    delay = max(backoff_ms(ctx.definition.retry, earlier_failures, ctx.world.jitter()), least_delay_ms)
    ctx.record(events.Retry(error, earlier_failures + 1, delay, ctx.world.now + delay))
