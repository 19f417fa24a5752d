"""Routes for agents and what they use: policies, tools, skills and memories."""
