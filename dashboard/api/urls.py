"""The API itself: its routers, and what holds for all of their routes. It relies on no middleware."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn

from csp.utils import build_policy
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Swagger
from ninja.errors import ValidationErrorContext
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from handrail.text import clean_json
from handrail_server.dashboard.api.conventions import errors, openapi
from handrail_server.dashboard.api.conventions.authentication import ApiKey
from handrail_server.dashboard.api.conventions.etags import Preconditions
from handrail_server.dashboard.api.conventions.parsing import CleanParser, reject_unknown_input
from handrail_server.dashboard.api.conventions.responses import Renderer
from handrail_server.dashboard.api.routes.agents import (
    agent_files,
    definitions,
    mcp_servers,
    memories,
    policy,
    skills,
    tools,
    web_search,
)
from handrail_server.dashboard.api.routes.integrations import inbound_hooks, retention, schedules, webhooks
from handrail_server.dashboard.api.routes.runs import asks, conversations, runs, summaries, usage_and_budget
from handrail_server.dashboard.api.routes.tenants import api_keys, audit, installation, members, probes, tenants, vault
from handrail_server.tenants.base.errors import NotFound

ROUTERS = [
    definitions.router,
    conversations.router,
    runs.router,
    summaries.router,
    asks.router,
    policy.router,
    vault.router,
    probes.router,
    tools.router,
    mcp_servers.router,
    web_search.router,
    skills.router,
    memories.router,
    usage_and_budget.router,
    api_keys.router,
    members.router,
    webhooks.router,
    schedules.router,
    inbound_hooks.router,
    agent_files.router,
    tenants.router,
    installation.router,
    audit.router,
    retention.router,
]
"""Each route gives its whole path. Routes that share a path must share a router."""

_preconditions = Preconditions(ROUTERS)


class Api(NinjaAPI):
    def set_default_exception_handlers(self) -> None:
        self.add_exception_handler(Exception, errors.handle_exception)

    def validation_error_from_error_contexts(self, error_contexts: list[ValidationErrorContext[Any]]) -> NoReturn:
        raise errors.invalid_arguments(error_contexts)

    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        document = super().get_openapi_schema(**options)
        openapi.add_conventions(document, _preconditions.operation_ids())
        return document


api = Api(
    title="Handrail",
    version=version("handrail"),
    description="Send an API key as `Authorization: Bearer KEY`. `handrail key create` makes one.",
    urls_namespace="api",
    auth=ApiKey(),
    parser=CleanParser(),
    renderer=Renderer(),
    docs=Swagger({"validatorUrl": None}),  # Its default is a service on the internet.
)
api.add_decorator(_preconditions)
api.add_decorator(reject_unknown_input)
for router in ROUTERS:
    api.add_router("", router)


def _no_route(request: HttpRequest) -> HttpResponse:
    advice = "Routes have no trailing slash." if request.path.endswith("/") else "/api/v1/docs lists the routes."
    return errors.error_response(NotFound(f"There is no route {request.path[:200]}. {advice}"))


def _finished(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Do for the API the little that it needs of middleware."""

    @csrf_exempt
    def finished(request: HttpRequest, **path_arguments: Any) -> HttpResponse:
        response = view(request, **clean_json(path_arguments))
        if response.status_code == 405:
            allowed = ", ".join(sorted(response["Allow"].split(", ")))
            response = errors.error_response(
                errors.MethodNotAllowed(f"This route takes {allowed}, not {request.method}.")
            )
            response["Allow"] = allowed
        if response.status_code == 200 and (etag := getattr(request, "reply_etag", None)):
            response["ETag"] = etag
        if not response.streaming:
            response["Content-Length"] = len(response.content)
        if response.get("Content-Type", "").startswith("text/html"):
            response["Content-Security-Policy"] = build_policy()
        response["Cache-Control"] = "no-store"
        response["X-Content-Type-Options"] = "nosniff"
        return response

    return finished


_patterns, _app_name, _namespace = api.urls
for _pattern in _patterns:
    assert isinstance(_pattern, URLPattern)
    _pattern.callback = _finished(_no_route if _pattern.name == "api-root" else _pattern.callback)

urlpatterns = [
    path("api/v1/", include((_patterns, _app_name), _namespace)),
    re_path(r"^api(?:/|$)", _finished(_no_route)),
]
