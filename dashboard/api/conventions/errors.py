"""Turns every exception into a JSON response of the form `{"error": ...}`."""

import logging
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from ninja.errors import AuthenticationError, HttpError, ValidationErrorContext

from handrail.wire import to_json
from handrail_server.dashboard.api.conventions.ninja_internals import location_in_request
from handrail_server.runs.database_errors import is_temporary
from handrail_server.tenants.base.errors import (
    Invalid,
    RequestError,
    TooLarge,
    TooManyRequests,
    Unauthorized,
    Unavailable,
)
from handrail_server.tenants.base.schemas import to_invalid

logger = logging.getLogger(__name__)


class MethodNotAllowed(RequestError):
    status = 405


class InternalError(RequestError):
    status = 500


def error_response(error: RequestError) -> HttpResponse:
    body = to_json({"error": error.fields if isinstance(error, Invalid) else error.message, **error.details})
    response = HttpResponse(body, status=error.status, content_type="application/json; charset=utf-8")
    if isinstance(error, Unauthorized):
        response["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, TooManyRequests | Unavailable):
        response["Retry-After"] = "1"
    return response


def handle_exception(request: HttpRequest, error: Any) -> HttpResponse:
    return error_response(as_request_error(request, error))


def as_request_error(request: HttpRequest, error: Any) -> RequestError:
    """An unexpected exception is logged, and its text is not shown to the client."""
    match error:
        case RequestError():
            return error
        case HttpError(__cause__=RequestError() as cause):  # Ninja wraps whatever the parser raises.
            return cause
        case AuthenticationError():
            return Unauthorized("Send an API key, as `Authorization: Bearer KEY`.")
        case RequestDataTooBig():
            return TooLarge(f"The body is too large ({settings.LIMITS.describe('body_bytes')}).")
        case TooManyFieldsSent():
            return RequestError("The query has too many parameters.")
        case _ if is_temporary(error):
            logger.warning("The database failed %s %r: %s", request.method, request.path, error)
            return Unavailable("The database is busy or out of reach. Try again.")
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return InternalError("Handrail failed on this request. The server's log has the cause.")


def invalid_arguments(contexts: Iterable[ValidationErrorContext[Any]]) -> Invalid:
    """Convert ninja's validation errors to `Invalid`, with each field named as the client wrote it."""
    errors = []
    for context in contexts:
        for error in context.pydantic_validation_error.errors():
            error["loc"] = location_in_request(context, error["loc"])
            if not error["loc"] and error["type"] == "missing":
                error["type"], error["msg"] = "missing_body", "is missing. Send a JSON object."
            errors.append(error)
    return to_invalid(errors)
