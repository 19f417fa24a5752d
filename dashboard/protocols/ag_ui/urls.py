"""The routes under /ag-ui."""

from django.urls import path, re_path

from handrail_server.dashboard.protocols.ag_ui import views

urlpatterns = [
    path("ag-ui/<str:agent>", views.run),
    path("ag-ui/<str:agent>/threads/<path:thread_id>/cancel", views.cancel),
    path("ag-ui/<str:agent>/threads/<path:thread_id>", views.history),
    re_path("^ag-ui(?:/|$)", views.unknown),
]
