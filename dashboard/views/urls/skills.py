from django.urls import path

from dashboard.views import inbox
from dashboard.views.routing import TenantView as View

patterns = [
    path("skills", View(inbox.tenant_home), name="skills"),
    path("starter-set", View(inbox.tenant_home), name="starter-set"),
    path("agents/<int:id>/memories", View(inbox.tenant_home), name="agent-memories"),
]
