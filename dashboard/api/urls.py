"""Builds the API from its routers and conventions, and gives Django its URL patterns."""

from importlib.metadata import version
from typing import Any, NoReturn

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, URLResolver, include, path, re_path
from ninja import NinjaAPI, Swagger
from ninja.errors import ValidationErrorContext
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from handrail_server.dashboard.api.conventions import errors, openapi
from handrail_server.dashboard.api.conventions.authentication import ApiKey
from handrail_server.dashboard.api.conventions.etags import Preconditions
from handrail_server.dashboard.api.conventions.middleware import with_api_middleware
from handrail_server.dashboard.api.conventions.parsing import CleanParser, reject_unknown_input
from handrail_server.dashboard.api.conventions.responses import Renderer
from handrail_server.dashboard.api.for_tokens.dispatch import TokenGate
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
from handrail_server.dashboard.api.routes.integrations import (
    end_users,
    inbound_hooks,
    retention,
    schedules,
    slack,
    webhooks,
)
from handrail_server.dashboard.api.routes.runs import (
    asks,
    calls,
    conversations,
    evals,
    feedback,
    files,
    pauses,
    runs,
    suites,
    usage_and_budget,
)
from handrail_server.dashboard.api.routes.tenants import (
    api_keys,
    audit,
    groups,
    installation,
    members,
    tenants,
    tokens,
    vault,
)
from handrail_server.tenants.base.errors import NotFound

ROUTERS = [
    definitions.router,
    conversations.router,
    runs.router,
    feedback.router,
    asks.router,
    pauses.router,
    calls.router,
    evals.router,
    suites.router,
    files.router,
    policy.router,
    vault.router,
    tools.router,
    mcp_servers.router,
    web_search.router,
    skills.router,
    memories.router,
    usage_and_budget.router,
    api_keys.router,
    tokens.router,
    members.router,
    groups.router,
    webhooks.router,
    slack.router,
    schedules.router,
    inbound_hooks.router,
    agent_files.router,
    tenants.router,
    installation.router,
    audit.router,
    retention.router,
    end_users.router,
]
"""Each route spells out its whole path. Routes with the same path must be on the same router."""

_preconditions = Preconditions(ROUTERS)


class Api(NinjaAPI):
    """Replaces ninja's error responses with ours, and names each operation after its route function."""

    _document: OpenAPISchema | None = None

    def set_default_exception_handlers(self) -> None:
        self.add_exception_handler(Exception, errors.handle_exception)

    def validation_error_from_error_contexts(self, error_contexts: list[ValidationErrorContext[Any]]) -> NoReturn:
        raise errors.invalid_arguments(error_contexts)

    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        """Built once, because that takes most of a second and anyone may ask for it."""
        if self._document is None:
            document = super().get_openapi_schema(**options)
            openapi.add_conventions(document, _preconditions.operation_ids())
            self._document = document
        return self._document


api = Api(
    title="Handrail",
    version=version("handrail"),
    description="Send an API key as `Authorization: Bearer KEY`. `handrail key create` makes one.",
    urls_namespace="api",
    auth=ApiKey(),
    parser=CleanParser(),
    renderer=Renderer(),
    docs=Swagger({"validatorUrl": None}),  # By default, Swagger UI calls a validator on the internet.
)
api.add_decorator(_preconditions)
api.add_decorator(reject_unknown_input)
for router in ROUTERS:
    api.add_router("", router)

_token_gate = TokenGate(Api)


def _no_route(request: HttpRequest) -> HttpResponse:
    advice = "Routes have no trailing slash." if request.path.endswith("/") else "/api/v1/docs lists the routes."
    return errors.error_response(NotFound(f"There is no route {request.path[:200]}. {advice}"))


def _with_middleware(pattern: URLPattern | URLResolver) -> URLPattern:
    """Wrap one of ninja's views. Its own `add_decorator` would miss 405 responses and the documentation's views."""
    assert isinstance(pattern, URLPattern)
    return path(str(pattern.pattern), _token_gate(with_api_middleware(pattern.callback)), name=pattern.name)


_patterns, _app_name, _namespace = api.urls

urlpatterns = [
    path("api/v1/", with_api_middleware(_no_route)),  # Ninja's own view for this path gives an HTML 404.
    path("api/v1/", include(([_with_middleware(pattern) for pattern in _patterns], _app_name), _namespace)),
    re_path(r"^api(?:/|$)", with_api_middleware(_no_route)),
]
