"""Errors in OpenAI's shape. Its clients retry 408, 409, 429 and 5xx, so an error that would recur has none of these."""

from typing import Any

from django.http import HttpResponse

from handrail.wire import to_json
from handrail_server.runs.completions.errors import CompletionError
from handrail_server.tenants.base.errors import Invalid, RequestError

_TYPES = {401: "authentication_error", 402: "insufficient_quota", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {
    401: "invalid_api_key",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "request_too_large",
    429: "rate_limit_exceeded",
    500: "internal_error",
    503: "unavailable",
}


def status_of(error: RequestError) -> int:
    return 400 if error.status in (409, 422) else error.status


def error_object(error: RequestError) -> dict[str, Any]:
    """The value of the key `error`, in a response or in a stream."""
    status = status_of(error)
    code, param = _CODES.get(status, "invalid_request"), None
    if isinstance(error, CompletionError):
        code, param = error.code, error.param
    elif isinstance(error, Invalid):
        param = next(iter(error.fields), None)
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"message": error.message, "type": kind, "param": param, "code": code, **error.details}


def error_response(error: RequestError) -> HttpResponse:
    status = status_of(error)
    body = to_json({"error": error_object(error)})
    response = HttpResponse(body, status=status, content_type="application/json; charset=utf-8")
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, CompletionError):
        response["X-Should-Retry"] = "false"  # OpenAI's own clients obey this, whatever the status.
    elif status in (429, 503):
        response["Retry-After"] = "1"
    return response
