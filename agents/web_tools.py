"""`web_fetch` and `web_search`, which the hosted worker carries out. A tenant's own tool of that name comes first."""

from handrail.wire import Tool

FETCH = Tool("web_fetch", "Read a web page.", {"type": "object", "properties": {"url": {"type": "string"}}})
SEARCH = Tool("web_search", "Search the web.", {"type": "object", "properties": {"query": {"type": "string"}}})
WEB_TOOLS = {tool.name: tool for tool in (FETCH, SEARCH)}
