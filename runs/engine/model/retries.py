"""Which failures of a model call are worth another attempt, and after how long."""

import re

from handrail.wire import Failure
from handrail_server.agents.definition import Retry

MAX_LOSSES = 5
"""A task that has taken this many workers with it is likely the cause, and fails."""

_LONGEST_RETRY_AFTER = 86_400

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


def is_broken_off(failure: Failure) -> bool:
    """Whether it got no proper answer, not even a refusal."""
    if failure.error_type is None and failure.http_status is None and (match := _EXCEPTION.match(failure.error)):
        return match[1] in ("APIConnectionError", "Timeout")
    return failure.error_type in ("transport", "timeout", "empty")


def status_of(failure: Failure) -> int | None:
    if failure.error_type is None and failure.http_status is None and (match := _EXCEPTION.match(failure.error)):
        return _STATUS_OF_EXCEPTION.get(match[1])
    return failure.http_status


def is_transient(failure: Failure, rules: Retry) -> bool:
    if is_broken_off(failure):
        return True
    if failure.error_type not in (None, "http") or (status := status_of(failure)) is None:
        return False
    return status in rules.on_status if rules.on_status is not None else status in (408, 429) or status >= 500


def delay_ms(failure: Failure, rules: Retry, earlier_failures: int, jitter: float) -> int:
    seconds = min(rules.initial_delay * rules.multiplier**earlier_failures, rules.max_delay)
    if rules.jitter:
        seconds *= jitter
    return round(max(seconds, min(failure.retry_after or 0, _LONGEST_RETRY_AFTER)) * 1000)
