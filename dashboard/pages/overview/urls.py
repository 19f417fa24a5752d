from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.overview import views

patterns = [
    path("", View(views.overview), name="overview"),
]
