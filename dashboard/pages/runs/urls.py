from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.runs.views import forking, run_detail, starting, steering, step_request

patterns = [
    path("runs/<int:id>", View(run_detail.run_detail, starting.follow_up), name="run"),
    path("runs/<int:id>/cancel", View(post=run_detail.cancel), name="run-cancel"),
    path("runs/<int:id>/conversation/delete", View(post=run_detail.delete_conversation), name="conversation-delete"),
    path("runs/<int:id>/steer", View(post=steering.steer), name="run-steer"),
    path("runs/<int:id>/answer", View(post=steering.answer), name="run-answer"),
    path("runs/<int:id>/retry", View(post=forking.retry), name="run-retry"),
    path("runs/<int:id>/fork", View(forking.new_fork, forking.fork), name="run-fork"),
    path(
        "runs/<int:id>/steps/<int:number>",
        View(step_request.step_request, htmx=step_request.part_partial),
        name="run-step",
    ),
    path("runs/<int:id>/steps/<int:number>/request.json", View(step_request.download), name="run-request"),
    path("runs/<int:id>/events.jsonl", View(run_detail.export_events), name="run-export"),
    path(
        "runs/<int:id>/events/<int:sequence>",
        View(run_detail.event_text, htmx=run_detail.event_text_partial),
        name="event",
    ),
]
