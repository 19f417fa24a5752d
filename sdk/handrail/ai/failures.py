"""Classifies the exception of a failed model call, so that the engine knows whether to retry and what to charge."""

import math
import re
from collections.abc import Iterator
from typing import Any, Protocol, TypeGuard

import httpx2
from msgspec.structs import replace
from pydantic_ai import exceptions

from handrail.client.errors import Unavailable
from handrail.text import read_json
from handrail.wire import ErrorType, Failure, Usage, to_json
from handrail.worker.task_files import FileUnavailable

_TOO_MANY_TOOLS = re.compile(
    r"\btools\W+(array too long|maximum number of items)"
    r"|(too many|maximum( number of)?|at most \d+|more than \d+) (tools|functions|function.declarations)\b",
    re.IGNORECASE,
)
_NO_PICTURES = re.compile(r"image input is not supported|does not support image input|is not a multimodal model")
"""How llama.cpp, Ollama and vLLM say that a model reads only text. llama.cpp says it with the status 500."""
_CONTENT_FILTER_CODE = re.compile(r"content_filter|content_policy_violation|invalid_prompt|data_inspection_failed")
"""The codes with which providers reject a prompt because of its content."""
_ERROR_CLASSES: list[tuple[type[Exception], ErrorType, int | None]] = [
    (exceptions.ModelQuotaExceededError, "quota", None),
    (exceptions.ModelContextWindowExceededError, "overflow", None),
    (exceptions.ModelRateLimitError, "http", 429),
    (exceptions.ModelUnavailableError, "http", 503),
    (exceptions.ModelServerError, "http", 500),
    (exceptions.ModelRequestTimeout, "timeout", None),
    (exceptions.UnexpectedModelBehavior, "empty", None),
]
"""The error type and the HTTP status to report for each of pydantic-ai's exceptions."""

_MAX_BODY_CHARS = 4000

# Each provider has its own words for a request that is too long, and few give a code.
_OVERFLOW_CODE = re.compile(
    r"exceed_context_size|context_(length|window)_exceeded|model_max_prompt_tokens_exceeded|prompt_too_long"
    r"|too_many_prompt_tokens",
    re.IGNORECASE,
)
_WINDOW = r"(context[ _-](length|window|size|limit)|(prompt|input|sequence|model) length|max_(model|seq)_len|n_ctx)"
_TOO_MUCH = r"(exceed|too (long|large|big|many)|(long|great|larg)er than|overflow|\bonly\b|\bmax(imum)?\b|\blimit\b)"
_OVERFLOW_WORDING = re.compile(
    rf"{_WINDOW}.{{0,80}}{_TOO_MUCH}|{_TOO_MUCH}.{{0,80}}{_WINDOW}"
    r"|\b(prompt|input|conversation|messages?)( is| are| was)? too (long|large)"
    r"|\b(prompt|input)[ _]tokens?\b.{0,60}(exceed|must be (<|less))|`inputs`.{0,40}must (be <|have less)"
    r"|too many (input|prompt) tokens|model token limit|maximum number of tokens allowed"
    r"|reduce the length of (the|your) (messages|prompt|input)|range of input length",
    re.IGNORECASE | re.DOTALL,
)
_WINDOW_SIZE = re.compile(
    rf"(?:{_WINDOW}(?: is| of|:|=)(?: only)?|(?:context (?:size|length|window)|model length|tokens allowed) \("
    r"|tokens >|token limit:|\bn_ctx['\"]:|must be <=|limit of) ?\(?(?P<after>\d[\d,]{2,10})"
    r"|(?P<before>\d{3,9}) maximum context length",
    re.IGNORECASE,
)


class HttpExchange(Protocol):
    """The status, first bytes and last bytes of the provider's latest response.

    They are recorded because client libraries discard a body that they didn't expect.
    """

    status: int | None
    opening: bytes

    @property
    def ending(self) -> bytes | None: ...


class UnobservedExchange:
    """The `HttpExchange` of a model that makes its own connections, about which nothing is known."""

    status: int | None = None
    opening = b""
    ending = None


def classify(error: Exception, exchange: HttpExchange, tool_count: int, *, has_written: bool) -> Failure | None:
    """The failure for an exception, or None if neither the provider nor the task can have caused it.

    `has_written` is true if the model had begun its thinking, its text or a call.
    """
    if isinstance(error, FileUnavailable):
        kind: ErrorType = "transport" if isinstance(error.__cause__, Unavailable) else "refused"
        return Failure(str(error), kind, usage=Usage(), file_unavailable=True)
    if (failure := _failure(error, exchange, tool_count)) is None:
        return None
    body = _body(error, exchange)
    if failure.error_type == "overflow":
        failure = replace(failure, context_tokens=_window_named_in(str(body)))
    is_reported = _is_reported(error) or (isinstance(body, dict) and bool(body.get("error")))
    if is_reported and not has_written:
        # The provider rejected the request. That is free, even if it had already sent the status 200.
        return replace(failure, usage=Usage()) if failure.error_type in ("empty", "timeout") else failure
    was_accepted = 200 <= (exchange.status or 0) < 300 and failure.error_type not in ("overflow", "quota")
    return replace(failure, began=has_written or was_accepted)


def _is_reported(error: Exception) -> TypeGuard[exceptions.ModelAPIError]:
    """Whether the provider itself reported the failure, with an HTTP status or with an event in its stream."""
    if isinstance(error, exceptions.ModelConnectionError | exceptions.UnexpectedModelBehavior):
        return False
    is_event = isinstance(error, exceptions.ModelAPIError) and error.in_stream
    return is_event or isinstance(error, exceptions.ModelHTTPError)


def _failure(error: Exception, exchange: HttpExchange, tool_count: int) -> Failure | None:
    causes = list(causes_of(error))
    status = exchange.status
    if status and 300 <= status < 400:
        advice = "Redirects are not followed; correct the model's base_url."
        return Failure(f"The provider answered {status}. {advice}", "refused", status)
    if isinstance(error, exceptions.ModelHTTPError):
        return _from_status(error.status_code, error, exchange, tool_count)
    if status and status >= 400:
        return _from_status(status, error, exchange, tool_count)
    if broken := next((cause for cause in causes if isinstance(cause, httpx2.TransportError)), None):
        kind: ErrorType = "timeout" if isinstance(broken, httpx2.TimeoutException) else "transport"
        return Failure(f"The connection to the provider failed: {str(broken) or type(broken).__name__}", kind)
    if status:
        return _from_success(error, exchange)
    if isinstance(error, exceptions.ModelConnectionError):
        return Failure(f"The connection to the provider failed: {causes[-1]}", "transport")
    if isinstance(error, exceptions.ModelAPIError) and (by_class := _from_error_class(error)):
        return by_class
    if _is_reported(error):
        kind = _quota_or_overflow(error, _body(error, exchange), None) or "empty"
        return Failure(f"The model call failed: {error}", kind, retry_after=_retry_after(error))
    if isinstance(error, exceptions.ModelAPIError | exceptions.UserError | httpx2.InvalidURL):
        return Failure(f"The request can't be made: {error}", "refused")
    return None


def _from_status(status: int, error: Exception, exchange: HttpExchange, tool_count: int) -> Failure:
    body = _body(error, exchange)
    text = f"The provider answered {status}: {_reason(body) or 'no reason given'}"
    if status in (400, 413, 422) and _TOO_MANY_TOOLS.search(text):
        advice = f"The agent offers {tool_count} tools, more than this model takes. Narrow the agent's `tools` setting."
        return Failure(f"{advice} {text}", "refused", status)
    if _NO_PICTURES.search(text):
        advice = "The model can't read pictures. If it is in the vault, set its `reads` to [], so that it is sent none."
        return Failure(f"{advice} {text}", "refused", status)
    if status == 400 and _CONTENT_FILTER_CODE.search(str(body)):
        return Failure(text, "refused", status)
    kind = _quota_or_overflow(error, body, status) or ("overflow" if status == 413 else "http")
    return Failure(text, kind, status, _retry_after(error))


def _from_success(error: Exception, exchange: HttpExchange) -> Failure:
    """The failure for a 200 whose body is an error, is cut short, or is too malformed for the library to read."""
    had_begun = b'"delta"' in exchange.opening  # A stream of only `choices: null` raises the same error.
    if isinstance(error, exceptions.ModelConnectionError) and had_begun:
        return Failure("The provider's stream ended before the reply did.", "transport")
    body = _body(error, exchange)
    text = f"The provider answered {exchange.status} with no usable reply: {_reason(body) or 'the body is empty'}"
    error_text = body
    if isinstance(body, str):  # Plain text may be the model's own words, which say nothing about the request.
        error_text = error.message if isinstance(error, exceptions.ModelAPIError) else ""
    return Failure(text, _quota_or_overflow(error, error_text, None) or "empty", retry_after=_retry_after(error))


def _from_error_class(error: exceptions.ModelAPIError) -> Failure | None:
    """Goes by the exception's class, for when no status is known, as in the middle of an unobserved stream."""
    for error_class, kind, status in _ERROR_CLASSES:
        if isinstance(error, error_class):
            return Failure(f"The model call failed: {error}", kind, status, _retry_after(error))
    return None


def _quota_or_overflow(error: Exception, body: Any, status: int | None) -> ErrorType | None:
    if isinstance(error, exceptions.ModelQuotaExceededError):
        return "quota"
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return "overflow"
    # A rate limit on tokens per minute is worded much like an overflow.
    if status != 429 and _is_overflow(str(body), _reason(body)):
        return "overflow"
    return None


def _body(error: Exception, exchange: HttpExchange) -> Any:
    """The error that the library found in the response, or else the response's first bytes."""
    if isinstance(error, exceptions.ModelAPIError) and isinstance(error.body, dict | list):
        return error.body
    if _is_reported(error) and error.in_stream:
        return error.body or error.message
    text = exchange.opening.decode(errors="replace").strip()
    if exchange.status is None and isinstance(error, exceptions.ModelAPIError):
        text = str(error.body or "")
    try:
        return read_json(text)
    except ValueError:
        return text


def _reason(body: Any) -> str:
    """The human-readable message in an error body, wherever the provider nests it."""
    while isinstance(body, dict | list):
        inner = body[:1] if isinstance(body, list) else [body.get(key) for key in ("error", "message", "detail")]
        if (found := next(filter(None, inner), None)) is None:
            return to_json(body)
        # OpenRouter's own message says only that the provider behind it failed.
        if isinstance(body, dict) and isinstance(relayed := body.get("metadata"), dict) and relayed.get("raw"):
            return f"{found}: {relayed['raw']}"
        body = found
    return str(body)


def _retry_after(error: Exception) -> float | None:
    seconds = error.retry_after if isinstance(error, exceptions.ModelAPIError) else None
    return max(seconds, 0) if seconds is not None and math.isfinite(seconds) else None


def never_connected(error: BaseException) -> bool:
    return any(isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) for cause in causes_of(error))


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and then each exception in its chain of causes."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_overflow(body: str, reason: str) -> bool:
    """Whether the request was too long for the context window.

    A code counts anywhere in the body. Wording counts only in the reason, because the body may quote the request.
    """
    return bool(_OVERFLOW_CODE.search(body[:_MAX_BODY_CHARS]) or _OVERFLOW_WORDING.search(reason[:_MAX_BODY_CHARS]))


def _window_named_in(body: str) -> int | None:
    """The size of the context window, if the error names a plausible one."""
    found = _WINDOW_SIZE.search(body[:_MAX_BODY_CHARS])
    tokens = int((found["after"] or found["before"]).replace(",", "")) if found else 0
    return tokens if 256 <= tokens < 2**31 else None
