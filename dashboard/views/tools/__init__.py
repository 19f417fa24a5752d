"""The pages of tools: the catalogue, the workers, the MCP servers and web search."""
