"""The dashboard's addresses, with a module for each part of it."""

from django.urls import include, path

from handrail_server.dashboard.views import oidc
from handrail_server.dashboard.views.metrics import metrics
from handrail_server.dashboard.views.urls import (
    accounts,
    agents,
    audit,
    inbox,
    notifications,
    overview,
    policies,
    run,
    run_list,
    settings,
    skills,
    tools,
    triggers,
    usage,
    vault,
)

_PARTS = (overview, inbox, run_list, run, agents, skills, policies, vault, tools, usage, audit)
_SETTINGS = (settings, notifications, triggers)

tenant_patterns = [pattern for part in (*_PARTS, *_SETTINGS) for pattern in part.patterns]

urlpatterns = [
    *accounts.patterns,
    path("oidc/start", oidc.begin, name="oidc-start"),
    path("oidc/callback", oidc.callback, name="oidc-callback"),
    path("metrics", metrics),
    path("t/<slug:slug>", overview.patterns[0].callback),
    path("t/<slug:slug>/", include(tenant_patterns)),
]
