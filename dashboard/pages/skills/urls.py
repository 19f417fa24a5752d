from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.memories import views
from handrail_server.dashboard.pages.skills import views as skill_views

patterns = [
    path("skills", View(skill_views.skill_list), name="skills"),
    path("skills/new", View(skill_views.upload_form), name="skill-new"),
    path("skills/upload", skill_views.UploadView(post=skill_views.upload), name="skill-upload"),
    path("skills/<int:id>", View(skill_views.skill_detail), name="skill"),
    path("skills/<int:id>/delete", View(post=skill_views.delete), name="skill-delete"),
    path("starter-set", View(post=skill_views.install_starter_set), name="starter-set"),
    path("agents/<int:id>/memories", View(views.memory_list, views.add), name="agent-memories"),
    path("agents/<int:id>/memories/<int:memory_id>/delete", View(post=views.delete), name="memory-delete"),
]
