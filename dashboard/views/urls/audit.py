from django.urls import path

from handrail_server.dashboard.views.audit import log
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("audit", View(log.log), name="audit"),
    path("audit.csv", View(log.export), name="audit-export"),
    path("audit/<int:id>", View(log.entry), name="audit-entry"),
]
