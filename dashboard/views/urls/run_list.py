from django.urls import path

from handrail_server.dashboard.views import run_list, starting
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("runs", View(run_list.runs), name="runs"),
    path("runs/cancel", View(post=run_list.cancel_picked), name="runs-cancel"),
    path("runs/retry", View(post=run_list.retry_picked), name="runs-retry"),
    path("runs/new", View(starting.new_run, starting.start), name="run-new"),
]
