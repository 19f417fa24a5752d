from django.urls import path

from dashboard.views import run, starting, talking, whole_texts
from dashboard.views.routing import TenantView as View

patterns = [
    path("runs/<int:id>", View(run.run, starting.follow_up), name="run"),
    path("runs/<int:id>/cancel", View(post=run.cancel), name="run-cancel"),
    path("runs/<int:id>/steer", View(post=talking.steer), name="run-steer"),
    path("runs/<int:id>/answer", View(post=talking.answer), name="run-answer"),
    path(
        "runs/<int:id>/events/<int:sequence>", View(whole_texts.event_page, htmx=whole_texts.event_part), name="event"
    ),
]
