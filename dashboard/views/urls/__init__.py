"""The dashboard's addresses, with a module for each part of it."""

from django.urls import include, path

from dashboard.views.urls import (
    accounts,
    agents,
    audit,
    inbox,
    overview,
    policies,
    run,
    run_list,
    settings,
    skills,
    tools,
    usage,
    vault,
)

_PARTS = (overview, inbox, run_list, run, agents, skills, policies, vault, tools, usage, audit, settings)

tenant_patterns = [pattern for part in _PARTS for pattern in part.patterns]

urlpatterns = [
    *accounts.patterns,
    path("t/<slug:slug>", overview.patterns[0].callback),
    path("t/<slug:slug>/", include(tenant_patterns)),
]
