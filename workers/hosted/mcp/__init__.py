"""Listing and calling the tools of tenants' MCP servers. Only `service` is imported before the first such task."""
