"""Agent files: a tenant's agents, policy, models and skills as YAML or JSON, to apply and to export."""
