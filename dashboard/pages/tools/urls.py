from django.urls import path

from handrail_server.dashboard.pages.base.tenant_view import TenantView as View
from handrail_server.dashboard.pages.tools.views import catalogue, mcp_servers, web_search

patterns = [
    path("tools", View(catalogue.catalogue), name="tools"),
    path("tools/catalogue/<str:name>", View(catalogue.tool_detail, htmx=catalogue.tool_partial), name="tool"),
    path("tools/catalogue/<str:name>/forget", View(post=catalogue.forget), name="tool-forget"),
    path("tools/workers", View(catalogue.worker_list), name="workers"),
    path("tools/servers", View(mcp_servers.server_list), name="mcp-servers"),
    path("tools/servers/new", View(mcp_servers.editor, mcp_servers.save), name="mcp-server-new"),
    path("tools/servers/<int:id>", View(mcp_servers.editor, mcp_servers.save), name="mcp-server"),
    path("tools/servers/<int:id>/refresh", View(post=mcp_servers.refresh), name="mcp-server-refresh"),
    path("tools/servers/<int:id>/delete", View(post=mcp_servers.delete), name="mcp-server-delete"),
    path("tools/search", View(web_search.editor, web_search.save), name="web-search"),
    path("tools/search/delete", View(post=web_search.delete), name="web-search-delete"),
]
