"""Sub-agents: launching them, supervising them, and reading their reports."""
