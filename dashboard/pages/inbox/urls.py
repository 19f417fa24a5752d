"""The routes of the inbox."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.inbox import views

urlpatterns = [
    path("inbox", TenantView(views.inbox), name="inbox"),
    path("inbox/deny", TenantView(post=views.deny_ticked), name="asks-deny"),
    path("inbox/<int:id>", TenantView(views.inbox, views.decide), name="ask"),
    path("inbox/<int:id>/outcome", TenantView(views.redirect_to_ask, htmx=views.outcome_partial), name="ask-outcome"),
    path("inbox/<int:id>/text", TenantView(views.ask_text, htmx=views.ask_text_partial), name="ask-text"),
]
