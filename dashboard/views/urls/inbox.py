from django.urls import path

from handrail_server.dashboard.views import decisions, inbox, whole_texts
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("inbox", View(inbox.inbox), name="inbox"),
    path("inbox/deny", View(post=decisions.deny_picked), name="asks-deny"),
    path("inbox/<int:id>", View(inbox.inbox, decisions.decide), name="ask"),
    path("inbox/<int:id>/outcome", View(inbox.to_ask, htmx=inbox.outcome), name="ask-outcome"),
    path("inbox/<int:id>/text", View(whole_texts.ask_page, htmx=whole_texts.ask_part), name="ask-text"),
]
