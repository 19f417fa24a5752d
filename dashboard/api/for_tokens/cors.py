"""Authenticates a request that has a token, and applies its tenant's list of origins.

`allowing` is always the set of tenants that list the request's origin.
"""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from handrail_server.dashboard.api.conventions import errors
from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.api.conventions.middleware import with_api_middleware
from handrail_server.tenants.base.errors import Forbidden, RequestError
from handrail_server.tenants.keys import origins, rate_limits, user_tokens
from handrail_server.tenants.keys.user_tokens import Token

_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    # Tracing libraries add headers of their own to a page's requests. The wildcard doesn't cover `Authorization`.
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key, Last-Event-ID, *",
    "Access-Control-Max-Age": "600",
}


class OriginNotAllowed(Forbidden):
    def __init__(self) -> None:
        super().__init__("This page's origin is not allowed. An admin can add it under Settings, Origins.")


def has_token(request: HttpRequest) -> bool:
    header: str = request.META.get("HTTP_AUTHORIZATION", "")
    return header.partition(" ")[2].lstrip().startswith(user_tokens.PREFIX)


def is_preflight(request: HttpRequest) -> bool:
    return request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers


def token_of(request: HttpRequest, allowing: set[int]) -> Token:
    """Also counts the request against the token's rate."""
    with rate_limits.FOR_TOKENS.count_request(secret := bearer_of(request).secret):
        token = user_tokens.authenticate(secret)
    is_cross_origin = "Origin" in request.headers and request.headers.get("Sec-Fetch-Site") != "same-origin"
    if is_cross_origin and token.tenant.id not in allowing:
        raise OriginNotAllowed
    return token


def preflight(request: HttpRequest, allowing: set[int]) -> HttpResponse:
    """A preflight has no token, so any tenant's list will do. The request itself is checked against its own."""
    if not allowing:
        raise OriginNotAllowed
    return with_api_middleware(lambda _: HttpResponse(headers=_PREFLIGHT_HEADERS))(request)


def with_cors(
    request: HttpRequest,
    respond: Callable[[HttpRequest, set[int]], HttpResponse],
    error_response: Callable[[RequestError], HttpResponse] = errors.error_response,
) -> HttpResponse:
    """Errors get the headers too, so that a page can tell an expired token from a network failure."""
    origin, allowing = request.headers.get("Origin", ""), set[int]()
    try:
        allowing = origins.tenants_allowing(origin)
        response = respond(request, allowing)
    except Exception as error:
        allowing = set() if isinstance(error, OriginNotAllowed) else allowing
        refusal = error_response(errors.as_request_error(request, error))
        response = with_api_middleware(lambda _: refusal)(request)
    response["Vary"] = "Origin"
    if allowing:
        response["Access-Control-Allow-Origin"] = origin
        response["Access-Control-Expose-Headers"] = "Content-Disposition, Retry-After"
    return response
