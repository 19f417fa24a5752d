from django.urls import path

from handrail_server.dashboard.views.policies import editor, explain, graph, installation, listings, matrix
from handrail_server.dashboard.views.routing import TenantView as View

patterns = [
    path("policies", View(matrix.matrix, matrix.edit), name="policies"),
    path("policies/graph", View(graph.graph), name="policy-graph"),
    path("policies/tools", View(listings.tools), name="policy-tools"),
    path("policies/rules", View(listings.policies), name="policy-list"),
    path("policies/explain", View(explain.explanation), name="policy-explain"),
    path("policies/installation", View(installation.editor, installation.edit), name="installation-policy"),
    path("policies/tenant", View(editor.editor, editor.edit), name="tenant-policy"),
    path("policies/agents/<int:id>", View(editor.editor, editor.edit), name="agent-policy"),
]
