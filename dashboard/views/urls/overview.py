from django.urls import path

from dashboard.views import overview
from dashboard.views.routing import TenantView as View

patterns = [
    path("", View(overview.overview), name="overview"),
]
