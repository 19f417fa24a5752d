from django.urls import path

from dashboard.views import inbox
from dashboard.views.routing import TenantView as View

patterns = [
    path("policies", View(inbox.tenant_home), name="policies"),
    path("policies/agents/<int:id>", View(lambda visit, id: inbox.tenant_home(visit)), name="agent-policy"),
]
