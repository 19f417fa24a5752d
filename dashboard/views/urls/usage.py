from django.urls import path

from handrail_server.dashboard.views import usage
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("usage", View(usage.usage), name="usage"),
    path("usage.csv", View(usage.spreadsheet), name="usage-csv"),
    path("usage/budget", View(post=usage.set_budget), name="budget"),
]
