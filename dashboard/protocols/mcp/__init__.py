"""Handrail as an MCP server: a client lists and calls the tools of the agent that its key is bound to."""
