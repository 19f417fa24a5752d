"""Lists and calls the tools of tenants' MCP servers. Only `service` is imported before the first MCP task."""
