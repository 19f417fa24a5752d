"""Errors in AG-UI's shape, the event `RUN_ERROR`. Before a stream begins, that event is the response's body."""

from django.http import HttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.api.conventions import errors as rest_errors
from handrail_server.tenants.base.errors import RequestError

_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    429: "rate_limited",
    500: "internal_error",
    503: "unavailable",
}


class InterruptError(RequestError):
    """A request breaks a rule for interrupts. The protocol wants this error in a stream, and not as a status."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def code_of(error: RequestError) -> str:
    return error.code if isinstance(error, InterruptError) else _CODES.get(error.status, "invalid_request")


def error_response(error: RequestError) -> HttpResponse:
    """It has the status and the headers of the same error in REST."""
    response = rest_errors.error_response(error)
    response.content = to_json({"type": "RUN_ERROR", "message": error.message, "code": code_of(error)})
    return response
