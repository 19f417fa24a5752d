from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.runs.views import run_list, starting

patterns = [
    path("runs", View(run_list.run_list), name="runs"),
    path("runs/cancel", View(post=run_list.cancel_ticked), name="runs-cancel"),
    path("runs/retry", View(post=run_list.retry_ticked), name="runs-retry"),
    path("runs/new", View(starting.new_run, starting.start), name="run-new"),
]
