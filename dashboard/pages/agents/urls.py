"""The routes of agents."""

from django.urls import path

from handrail_server.dashboard.pages.agents import chat, views
from handrail_server.dashboard.pages.base.tenant_view import TenantView

urlpatterns = [
    path("agents", TenantView(views.agent_list), name="agents"),
    path("agents/new", TenantView(views.new_agent, views.create), name="agent-new"),
    path("agents/<int:id>", TenantView(views.editor, views.save), name="agent"),
    path("agents/<int:id>/yaml", TenantView(views.yaml_editor, views.save_yaml), name="agent-yaml"),
    path("agents/<int:id>/versions", TenantView(views.version_list), name="agent-versions"),
    path("agents/<int:id>/versions/<int:number>/roll-back", TenantView(post=views.roll_back), name="agent-roll-back"),
    path("agents/<int:id>/chat", TenantView(post=chat.send), name="agent-chat"),
    path("agents/<int:id>/remove", TenantView(post=views.remove), name="agent-remove"),
]
