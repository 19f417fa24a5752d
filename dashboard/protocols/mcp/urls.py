"""The route /mcp."""

from django.http import HttpRequest, HttpResponseBase
from django.urls import path

from handrail_server.dashboard.protocols.views import protocol_view


def _serve(request: HttpRequest) -> HttpResponseBase:
    from handrail_server.dashboard.protocols.mcp import server  # The `mcp` package takes half a second to import.

    return server.serve(request)


urlpatterns = [path("mcp", protocol_view(_serve, "POST"))]
