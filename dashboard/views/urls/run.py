from django.urls import path

from handrail_server.dashboard.views import forks, run, run_exports, starting, steps, talking, whole_texts
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("runs/<int:id>", View(run.run, starting.follow_up), name="run"),
    path("runs/<int:id>/cancel", View(post=run.cancel), name="run-cancel"),
    path("runs/<int:id>/conversation/delete", View(post=run.delete_conversation), name="conversation-delete"),
    path("runs/<int:id>/steer", View(post=talking.steer), name="run-steer"),
    path("runs/<int:id>/answer", View(post=talking.answer), name="run-answer"),
    path("runs/<int:id>/retry", View(post=forks.retry), name="run-retry"),
    path("runs/<int:id>/fork", View(forks.new_fork, forks.fork), name="run-fork"),
    path("runs/<int:id>/steps/<int:number>", View(steps.step, htmx=steps.part), name="run-step"),
    path("runs/<int:id>/steps/<int:number>/request.json", View(steps.download), name="run-request"),
    path("runs/<int:id>/events.jsonl", View(run_exports.events), name="run-export"),
    path(
        "runs/<int:id>/events/<int:sequence>", View(whole_texts.event_page, htmx=whole_texts.event_part), name="event"
    ),
]
