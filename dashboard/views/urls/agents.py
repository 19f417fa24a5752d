from django.urls import path

from dashboard.views import agents
from dashboard.views.routing import TenantView as View

patterns = [
    path("agents", View(agents.agents), name="agents"),
    path("agents/new", View(agents.editor, agents.save), name="agent-new"),
    path("agents/<int:id>", View(agents.editor, agents.save), name="agent"),
]
