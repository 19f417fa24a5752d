"""What a tenant sets up: agents and their versions, stored policies, tools, skills and memory."""
