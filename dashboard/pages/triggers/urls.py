from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.triggers.views import hooks, schedules

patterns = [
    path("settings/schedules", View(schedules.schedule_list), name="schedules"),
    path("settings/schedules/new", View(schedules.editor, schedules.save), name="schedule-new"),
    path("settings/schedules/<int:id>", View(schedules.editor, schedules.save), name="schedule"),
    path("settings/schedules/<int:id>/fire", View(post=schedules.fire), name="schedule-fire"),
    path("settings/schedules/<int:id>/delete", View(post=schedules.delete), name="schedule-delete"),
    path("settings/hooks", View(hooks.hook_list), name="hooks"),
    path("settings/hooks/new", View(hooks.editor, hooks.save), name="hook-new"),
    path("settings/hooks/<int:id>", View(hooks.editor, hooks.save), name="hook"),
    path("settings/hooks/<int:id>/rotate", View(post=hooks.rotate), name="hook-rotate"),
    path("settings/hooks/<int:id>/delete", View(post=hooks.delete), name="hook-delete"),
]
