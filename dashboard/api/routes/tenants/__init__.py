"""Routes for the vault, API keys, tokens, members, groups, the audit log, tenants and the installation."""
