from django.urls import path

from handrail_server.dashboard.views import memories, skills
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("skills", View(skills.skill_list), name="skills"),
    path("skills/new", View(skills.upload_form), name="skill-new"),
    path("skills/upload", skills.UploadView(post=skills.upload), name="skill-upload"),
    path("skills/<int:id>", View(skills.one_skill), name="skill"),
    path("skills/<int:id>/delete", View(post=skills.delete), name="skill-delete"),
    path("starter-set", View(post=skills.install_starter_set), name="starter-set"),
    path("agents/<int:id>/memories", View(memories.memories, memories.add), name="agent-memories"),
    path("agents/<int:id>/memories/<int:memory_id>/delete", View(post=memories.delete), name="memory-delete"),
]
