from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.usage import views

patterns = [
    path("usage", View(views.usage), name="usage"),
    path("usage.csv", View(views.export_csv), name="usage-csv"),
    path("usage/budget", View(post=views.set_budget), name="budget"),
]
