from handrail_server.integrations.norns.rest import context_fields, read_agent_body

__all__ = ["context_fields", "read_agent_body"]
