"""Every way in which a request can fail, as `{"error": ...}`."""

import logging
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from ninja.errors import AuthenticationError, HttpError, ValidationErrorContext

from handrail.wire import to_json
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


def error_response(refusal: RequestError) -> HttpResponse:
    error = refusal.fields if isinstance(refusal, Invalid) else refusal.message
    body = to_json({"error": error, **refusal.details})
    response = HttpResponse(body, status=refusal.status, content_type="application/json; charset=utf-8")
    if isinstance(refusal, Unauthorized):
        response["WWW-Authenticate"] = "Bearer"
    elif isinstance(refusal, TooManyRequests | Unavailable):
        response["Retry-After"] = "1"
    return response


def handle_exception(request: HttpRequest, error: Any) -> HttpResponse:
    match error:
        case RequestError():
            return error_response(error)
        case HttpError(__cause__=RequestError() as cause):  # Ninja wraps whatever the parser raises.
            return error_response(cause)
        case AuthenticationError():
            return error_response(Unauthorized("Send an API key, as `Authorization: Bearer KEY`."))
        case RequestDataTooBig():
            return error_response(TooLarge(f"The body is too large ({settings.LIMITS.describe('body_bytes')})."))
        case TooManyFieldsSent():
            return error_response(RequestError("The query has too many parameters."))
        case _ if is_temporary(error):
            logger.warning("The database failed %s %r: %s", request.method, request.path, error)
            return error_response(Unavailable("The database is busy or out of reach. Try again."))
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return error_response(InternalError("Handrail failed on this request. The server's log has the cause."))


def invalid_arguments(contexts: Iterable[ValidationErrorContext[Any]]) -> Invalid:
    """Ninja's errors by the names that the sender used, without those of the route's own arguments."""
    errors = []
    for context in contexts:
        for error in context.pydantic_validation_error.errors():
            if context.model.__ninja_param_source__ != "body":
                error["loc"] = context.model.__ninja_flatten_map_reverse__.get(error["loc"], error["loc"])
            elif len(error["loc"]) > 1:
                error["loc"] = error["loc"][1:]
            else:
                error["loc"] = ("body",)
                error["msg"] = "is missing. Send a JSON object." if error["type"] == "missing" else error["msg"]
            errors.append(error)
    return to_invalid(errors)
