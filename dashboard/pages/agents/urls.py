from django.urls import path

from handrail_server.dashboard.pages.agents import chat, views
from handrail_server.dashboard.pages.base.tenant_view import TenantView as View

patterns = [
    path("agents", View(views.agent_list), name="agents"),
    path("agents/new", View(views.new_agent, views.create), name="agent-new"),
    path("agents/<int:id>", View(views.editor, views.save), name="agent"),
    path("agents/<int:id>/yaml", View(views.yaml_editor, views.save_yaml), name="agent-yaml"),
    path("agents/<int:id>/versions", View(views.version_list), name="agent-versions"),
    path("agents/<int:id>/versions/<int:number>/roll-back", View(post=views.roll_back), name="agent-roll-back"),
    path("agents/<int:id>/chat", View(post=chat.send), name="agent-chat"),
    path("agents/<int:id>/remove", View(post=views.remove), name="agent-remove"),
]
