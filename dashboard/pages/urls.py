"""Gathers the routes of all features. The pages of a tenant are under `/t/SLUG/`."""

from django.urls import include, path

from handrail_server.dashboard.pages.accounts import urls as account_urls
from handrail_server.dashboard.pages.agents import urls as agent_urls
from handrail_server.dashboard.pages.audit import urls as audit_urls
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.calls import urls as call_urls
from handrail_server.dashboard.pages.conversations import urls as conversation_urls
from handrail_server.dashboard.pages.evals import urls as eval_urls
from handrail_server.dashboard.pages.files import urls as file_urls
from handrail_server.dashboard.pages.inbox import urls as inbox_urls
from handrail_server.dashboard.pages.installation import urls as installation_urls
from handrail_server.dashboard.pages.memories import urls as memory_urls
from handrail_server.dashboard.pages.metrics import metrics
from handrail_server.dashboard.pages.notifications import urls as notification_urls
from handrail_server.dashboard.pages.overview import urls as overview_urls
from handrail_server.dashboard.pages.overview.views import overview
from handrail_server.dashboard.pages.pauses import urls as pause_urls
from handrail_server.dashboard.pages.policies import urls as policy_urls
from handrail_server.dashboard.pages.runs import urls as run_urls
from handrail_server.dashboard.pages.settings import urls as settings_urls
from handrail_server.dashboard.pages.skills import urls as skill_urls
from handrail_server.dashboard.pages.suites import urls as suite_urls
from handrail_server.dashboard.pages.tools import urls as tool_urls
from handrail_server.dashboard.pages.triggers import urls as trigger_urls
from handrail_server.dashboard.pages.usage import urls as usage_urls
from handrail_server.dashboard.pages.vault import urls as vault_urls

tenant_patterns = [
    *overview_urls.urlpatterns,
    *pause_urls.urlpatterns,
    *inbox_urls.urlpatterns,
    *run_urls.urlpatterns,
    *call_urls.urlpatterns,
    *agent_urls.urlpatterns,
    *eval_urls.urlpatterns,
    *suite_urls.urlpatterns,
    *conversation_urls.urlpatterns,
    *file_urls.urlpatterns,
    *skill_urls.urlpatterns,
    *memory_urls.urlpatterns,
    *policy_urls.urlpatterns,
    *vault_urls.urlpatterns,
    *tool_urls.urlpatterns,
    *usage_urls.urlpatterns,
    *audit_urls.urlpatterns,
    *settings_urls.urlpatterns,
    *installation_urls.urlpatterns,
    *notification_urls.urlpatterns,
    *trigger_urls.urlpatterns,
]

urlpatterns = [
    *account_urls.urlpatterns,
    path("metrics", metrics),
    path("t/<slug:slug>", TenantView(overview)),
    path("t/<slug:slug>/", include(tenant_patterns)),
]
