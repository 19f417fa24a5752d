from django.urls import path

from handrail_server.dashboard.views.agents import as_yaml, chat, editor, listing, versions
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("agents", View(listing.agents), name="agents"),
    path("agents/new", View(editor.new_agent, editor.create), name="agent-new"),
    path("agents/<int:id>", View(editor.editor, editor.save), name="agent"),
    path("agents/<int:id>/yaml", View(as_yaml.editor, as_yaml.save), name="agent-yaml"),
    path("agents/<int:id>/versions", View(versions.versions), name="agent-versions"),
    path("agents/<int:id>/versions/<int:number>/roll-back", View(post=versions.roll_back), name="agent-roll-back"),
    path("agents/<int:id>/chat", View(post=chat.send), name="agent-chat"),
    path("agents/<int:id>/remove", View(post=editor.remove), name="agent-remove"),
]
