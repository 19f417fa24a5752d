"""Who may do what: tenants, members, API keys, the vault and the audit log."""
