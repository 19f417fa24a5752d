from django.urls import path

from dashboard.views import inbox
from dashboard.views.routing import TenantView as View

patterns = [
    path("settings", View(inbox.tenant_home), name="settings"),
]
