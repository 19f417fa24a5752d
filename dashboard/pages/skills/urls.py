"""The routes of skills."""

from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.skills import views

urlpatterns = [
    path("skills", TenantView(views.skill_list), name="skills"),
    path("skills/new", TenantView(views.upload_form), name="skill-new"),
    path("skills/upload", views.UploadView(post=views.upload), name="skill-upload"),
    path("skills/<int:id>", TenantView(views.skill_detail), name="skill"),
    path("skills/<int:id>/delete", TenantView(post=views.delete), name="skill-delete"),
    path("starter-set", TenantView(post=views.install_starter_set), name="starter-set"),
]
