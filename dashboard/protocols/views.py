"""What the views of all protocols share: authentication by key, and errors in the protocol's own shape."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse

from handrail_server.dashboard.api.conventions.authentication import bearer_of
from handrail_server.dashboard.api.conventions.errors import MethodNotAllowed, as_request_error
from handrail_server.dashboard.api.conventions.middleware import View, with_api_middleware
from handrail_server.dashboard.protocols import mounts
from handrail_server.tenants.base.errors import Unauthorized
from handrail_server.tenants.keys import authentication, rate_limits
from handrail_server.tenants.roles import Actor


def protocol_view(view: Callable[..., Any], *methods: str) -> View:
    """Wraps a view that takes only `methods`, or any if none is given. Whatever it raises becomes an error response."""

    def guarded(request: HttpRequest, **path_arguments: Any) -> HttpResponse:
        try:
            if methods and request.method not in methods:
                raise MethodNotAllowed(f"This route takes {', '.join(methods)}, not {request.method}.")
            response: HttpResponse = view(request, **path_arguments)
        except Exception as error:
            response = mounts.error_response(request.path, as_request_error(request, error))
            if isinstance(error, MethodNotAllowed):
                response["Allow"] = ", ".join(methods)
        return response

    return with_api_middleware(guarded)


def actor_of(request: HttpRequest) -> Actor:
    """Authenticates the request's API key, which may be bound to an agent, and counts the request against its rate."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthorized("Send an API key, as `Authorization: Bearer KEY`.")
    bearer = bearer_of(request)
    with rate_limits.FOR_KEYS.count_request(bearer.secret):
        return authentication.authenticate(bearer, or_bound=True)
