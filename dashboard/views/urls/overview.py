from django.urls import path

from handrail_server.dashboard.views import overview
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("", View(overview.overview), name="overview"),
]
