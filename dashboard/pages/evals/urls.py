"""The routes of evals."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.evals import trial, views

urlpatterns = [
    path("agents/<int:id>/try", TenantView(post=trial.try_settings), name="agent-try"),
    path("agents/<int:id>/yaml/try", TenantView(post=trial.try_yaml), name="agent-yaml-try"),
    path("evals", TenantView(views.eval_list), name="evals"),
    path("evals/<int:id>", TenantView(views.eval_page), name="eval"),
    path("evals/<int:id>/cases/<int:run_id>", TenantView(views.case_page), name="eval-case"),
    path("evals/<int:id>/save", TenantView(post=views.save), name="eval-save"),
    path("evals/<int:id>/cancel", TenantView(post=views.cancel), name="eval-cancel"),
    path("evals/<int:id>/delete", TenantView(post=views.delete), name="eval-delete"),
]
