"""The routes of usage and the budget."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.usage import views

urlpatterns = [
    path("usage", TenantView(views.usage), name="usage"),
    path("usage.csv", TenantView(views.export_csv), name="usage-csv"),
    path("usage/budget", TenantView(post=views.set_budget), name="budget"),
]
