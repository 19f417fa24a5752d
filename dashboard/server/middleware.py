"""The first and the last of Django's middleware."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.urls import resolve

GetResponse = Callable[[HttpRequest], HttpResponse]


def is_for_programs(path: str) -> bool:
    return path.startswith("/api/") or path == "/metrics"


def skip_for_programs(get_response: GetResponse) -> GetResponse:
    """Sends REST and metrics requests straight to their view, past the middleware that pages need.

    They carry no cookies, so sessions and CSRF don't apply. Workers and Prometheus also reach a node at addresses of
    its own, which the check of the `Host` header and the redirect to HTTPS would refuse.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        if not is_for_programs(request.path):
            return get_response(request)
        match = request.resolver_match = resolve(request.path_info)
        response: HttpResponse = match.func(request, *match.args, **match.kwargs)
        return response

    return middleware


def stay_synchronous(get_response: GetResponse) -> GetResponse:
    """Does nothing but be the innermost middleware, and a synchronous one.

    Django then calls all the middleware above it synchronously too. Otherwise each of them would cross from the event
    loop to the request's thread and back twice, and on a busy node every crossing waits its turn.
    """
    return lambda request: get_response(request)
