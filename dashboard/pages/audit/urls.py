from django.urls import path

from handrail_server.dashboard.pages.audit import views
from handrail_server.dashboard.pages.base.tenant_view import TenantView as View

patterns = [
    path("audit", View(views.entry_list), name="audit"),
    path("audit.csv", View(views.export_csv), name="audit-export"),
    path("audit/<int:id>", View(views.entry_detail), name="audit-entry"),
]
