"""Who may do what: tenants, roles, accounts, API keys, the vault and the audit log."""
