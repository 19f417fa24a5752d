from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.inbox import views

patterns = [
    path("inbox", View(views.inbox), name="inbox"),
    path("inbox/deny", View(post=views.deny_ticked), name="asks-deny"),
    path("inbox/<int:id>", View(views.inbox, views.decide), name="ask"),
    path("inbox/<int:id>/outcome", View(views.redirect_to_ask, htmx=views.outcome_partial), name="ask-outcome"),
    path("inbox/<int:id>/text", View(views.ask_text, htmx=views.ask_text_partial), name="ask-text"),
]
