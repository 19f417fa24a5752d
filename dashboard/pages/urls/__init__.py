"""The dashboard's addresses, with a module for each part of it."""

from django.urls import include, path

from handrail_server.dashboard.pages.accounts import urls as account_urls
from handrail_server.dashboard.pages.accounts.views import oidc
from handrail_server.dashboard.pages.agents import urls
from handrail_server.dashboard.pages.audit import urls as audit_urls
from handrail_server.dashboard.pages.inbox import urls as inbox_urls
from handrail_server.dashboard.pages.metrics import metrics
from handrail_server.dashboard.pages.notifications import urls as notification_urls
from handrail_server.dashboard.pages.overview import urls as overview_urls
from handrail_server.dashboard.pages.policies import urls as policy_urls
from handrail_server.dashboard.pages.runs import list_urls
from handrail_server.dashboard.pages.runs import urls as run_urls
from handrail_server.dashboard.pages.settings import urls as setting_urls
from handrail_server.dashboard.pages.skills import urls as skill_urls
from handrail_server.dashboard.pages.tools import urls as tool_urls
from handrail_server.dashboard.pages.triggers import urls as trigger_urls
from handrail_server.dashboard.pages.usage import urls as usage_urls
from handrail_server.dashboard.pages.vault import urls as vault_urls

_PARTS = (
    overview_urls,
    inbox_urls,
    list_urls,
    run_urls,
    urls,
    skill_urls,
    policy_urls,
    vault_urls,
    tool_urls,
    usage_urls,
    audit_urls,
)
_SETTINGS = (setting_urls, notification_urls, trigger_urls)

tenant_patterns = [pattern for part in (*_PARTS, *_SETTINGS) for pattern in part.patterns]

urlpatterns = [
    *account_urls.urlpatterns,
    path("oidc/start", oidc.begin, name="oidc-start"),
    path("oidc/callback", oidc.callback, name="oidc-callback"),
    path("metrics", metrics),
    path("t/<slug:slug>", overview_urls.patterns[0].callback),
    path("t/<slug:slug>/", include(tenant_patterns)),
]
