"""The tools that agents can call: the catalogue, MCP servers and the web tools."""
