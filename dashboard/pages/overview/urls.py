"""The route of the Overview."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.overview import views

urlpatterns = [
    path("", TenantView(views.overview), name="overview"),
]
