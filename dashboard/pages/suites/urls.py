"""The routes of suites."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.suites import views

urlpatterns = [
    path("runs/<int:id>/suite", TenantView(views.new_run, views.add_run), name="run-suite"),
    path("suites", TenantView(views.suite_list), name="suites"),
    path("suites/<int:id>", TenantView(views.suite_page), name="suite"),
    path("suites/<int:id>/settings", TenantView(views.editor, views.save), name="suite-settings"),
    path("suites/<int:id>/delete", TenantView(post=views.delete), name="suite-delete"),
    path(
        "suites/<int:id>/checks/<int:run_id>", TenantView(views.checks_editor, views.save_checks), name="suite-checks"
    ),
    path("suites/<int:id>/checks/<int:run_id>/remove", TenantView(post=views.remove_run), name="suite-remove-run"),
]
