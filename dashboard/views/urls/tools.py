from django.urls import path

from handrail_server.dashboard.views.routing import TenantView as View
from handrail_server.dashboard.views.tools import catalogue, servers, web_search, workers

patterns = [
    path("tools", View(catalogue.catalogue), name="tools"),
    path("tools/catalogue/<str:name>", View(catalogue.tool_page, htmx=catalogue.tool_part), name="tool"),
    path("tools/catalogue/<str:name>/forget", View(post=catalogue.forget), name="tool-forget"),
    path("tools/workers", View(workers.workers), name="workers"),
    path("tools/servers", View(servers.servers), name="mcp-servers"),
    path("tools/servers/new", View(servers.editor, servers.save), name="mcp-server-new"),
    path("tools/servers/<int:id>", View(servers.editor, servers.save), name="mcp-server"),
    path("tools/servers/<int:id>/refresh", View(post=servers.refresh), name="mcp-server-refresh"),
    path("tools/servers/<int:id>/delete", View(post=servers.delete), name="mcp-server-delete"),
    path("tools/search", View(web_search.endpoint, web_search.save), name="web-search"),
    path("tools/search/delete", View(post=web_search.delete), name="web-search-delete"),
]
