"""The tool catalogue, workers, MCP servers and web search."""
