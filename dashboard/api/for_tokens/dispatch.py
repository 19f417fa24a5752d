"""Takes every API request that has a token, and every CORS preflight, in place of the view that its path names."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, URLResolver
from django.urls.resolvers import RoutePattern
from ninja import NinjaAPI

from handrail_server.dashboard.api.conventions.middleware import View, with_api_middleware
from handrail_server.dashboard.api.conventions.parsing import CleanParser, reject_unknown_input
from handrail_server.dashboard.api.conventions.responses import Renderer
from handrail_server.dashboard.api.for_tokens import cors
from handrail_server.dashboard.api.for_tokens.routes import router
from handrail_server.tenants.base.errors import Forbidden

_CLOSED = "A token can't use this route. It sends, reads, streams and cancels in its user's conversations."


class TokenGate:
    """Decorates the API's views, so that a token never reaches one of them."""

    def __init__(self, api_class: type[NinjaAPI]) -> None:
        api = api_class(
            urls_namespace="tokens",
            auth=lambda request: request.token,
            parser=CleanParser(),
            renderer=Renderer(),
            openapi_url=None,
        )
        api.add_decorator(reject_unknown_input)
        api.add_router("", router)
        self._resolver = URLResolver(RoutePattern("/api/v1/"), api.urls[0])

    def __call__(self, view: View) -> View:
        def gate(request: HttpRequest, **path_arguments: Any) -> HttpResponse:
            if cors.has_token(request):
                return cors.with_cors(request, self._serve)
            if cors.is_preflight(request):
                return cors.with_cors(request, self._preflight)
            return view(request, **path_arguments)

        gate.csrf_exempt = True  # type: ignore[attr-defined]
        return gate

    def _serve(self, request: HttpRequest, allowing: set[int]) -> HttpResponse:
        request.token = cors.token_of(request, allowing)  # type: ignore[attr-defined]
        view, arguments = self._route(request)
        if (response := with_api_middleware(view)(request, **arguments)).status_code == 405:
            raise Forbidden(_CLOSED)
        return response

    def _preflight(self, request: HttpRequest, allowing: set[int]) -> HttpResponse:
        response = cors.preflight(request, allowing)
        self._route(request)
        return response

    def _route(self, request: HttpRequest) -> tuple[View, dict[str, Any]]:
        try:
            match = self._resolver.resolve(request.path_info)
        except Resolver404:
            raise Forbidden(_CLOSED) from None
        if match.url_name == "api-root":
            raise Forbidden(_CLOSED)
        return match.func, match.kwargs
