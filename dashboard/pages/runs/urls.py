"""The routes of runs."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.runs.views import (
    feedback,
    forking,
    run_detail,
    run_list,
    starting,
    steering,
    step_request,
)

urlpatterns = [
    path("runs", TenantView(run_list.run_list), name="runs"),
    path("runs/cancel", TenantView(post=run_list.cancel_ticked), name="runs-cancel"),
    path("runs/retry", TenantView(post=run_list.retry_ticked), name="runs-retry"),
    path("runs/new", TenantView(starting.new_run, starting.start), name="run-new"),
    path("runs/<int:id>", TenantView(run_detail.run_detail, steering.follow_up), name="run"),
    path("runs/<int:id>/cancel", TenantView(post=run_detail.cancel), name="run-cancel"),
    path(
        "runs/<int:id>/conversation/delete", TenantView(post=run_detail.delete_conversation), name="conversation-delete"
    ),
    path("runs/<int:id>/steer", TenantView(post=steering.steer), name="run-steer"),
    path("runs/<int:id>/answer", TenantView(post=steering.answer), name="run-answer"),
    path("runs/<int:id>/feedback", TenantView(post=feedback.give), name="run-feedback"),
    path("runs/<int:id>/retry", TenantView(post=forking.retry), name="run-retry"),
    path("runs/<int:id>/fork", TenantView(forking.new_fork, forking.fork), name="run-fork"),
    path(
        "runs/<int:id>/steps/<int:number>",
        TenantView(step_request.step_request, htmx=step_request.part_partial),
        name="run-step",
    ),
    path("runs/<int:id>/steps/<int:number>/request.json", TenantView(step_request.download), name="run-request"),
    path("runs/<int:id>/events.jsonl", TenantView(run_detail.export_events), name="run-export"),
    path(
        "runs/<int:id>/events/<int:sequence>",
        TenantView(run_detail.event_text, htmx=run_detail.event_text_partial),
        name="event",
    ),
]
