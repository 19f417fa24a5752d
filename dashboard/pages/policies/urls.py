from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.policies.views import editor, explain, launch_graph, launch_matrix, lists

patterns = [
    path("policies", View(launch_matrix.matrix, launch_matrix.edit), name="policies"),
    path("policies/graph", View(launch_graph.graph), name="policy-graph"),
    path("policies/tools", View(lists.tool_grid), name="policy-tools"),
    path("policies/rules", View(lists.policy_list), name="policy-list"),
    path("policies/explain", View(explain.explanation), name="policy-explain"),
    path(
        "policies/installation", View(editor.installation_editor, editor.edit_installation), name="installation-policy"
    ),
    path("policies/tenant", View(editor.editor, editor.edit), name="tenant-policy"),
    path("policies/agents/<int:id>", View(editor.editor, editor.edit), name="agent-policy"),
]
