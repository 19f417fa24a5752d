"""Routes for the vault, API keys, members, the audit log, tenants and the installation."""
