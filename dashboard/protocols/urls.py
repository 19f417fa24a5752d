"""The routes of the protocols. Each prefix here is also listed in `mounts.py`."""

from django.urls import URLPattern, URLResolver, include, path

urlpatterns: list[URLPattern | URLResolver] = [
    path("", include("handrail_server.dashboard.protocols.ag_ui.urls")),
    path("", include("handrail_server.dashboard.protocols.mcp.urls")),
    path("", include("handrail_server.dashboard.protocols.openai.urls")),
]
