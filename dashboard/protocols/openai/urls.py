"""The routes under /openai."""

from typing import NoReturn

from django.http import HttpRequest
from django.urls import path, re_path

from handrail_server.dashboard.protocols.openai import chat, models, responses
from handrail_server.dashboard.protocols.views import protocol_view
from handrail_server.tenants.base.errors import NotFound


def _no_route(request: HttpRequest) -> NoReturn:
    raise NotFound(f"There is no route {request.path[:200]}. /openai/v1 has chat/completions, responses and models.")


urlpatterns = [
    path("openai/v1/chat/completions", protocol_view(chat.create_completion, "POST")),
    path("openai/v1/responses", protocol_view(responses.create_response, "POST")),
    path("openai/v1/models", protocol_view(models.list_models, "GET")),
    path("openai/v1/models/<path:name>", protocol_view(models.get_model, "GET")),
    re_path(r"^openai(?:/|$)", protocol_view(_no_route)),
]
