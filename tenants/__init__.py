"""Who may do what: tenants, roles, accounts, API keys, the vault and the audit log.

Start with `roles`. An action is a function that takes an `Actor`, checks its permission, makes the change in one
transaction, and records an audit entry. REST routes, pages and commands all call the same actions.

Most actions begin their transaction with `pubsub.config_changed`. It locks the tenant's row, so changes to one tenant
happen one at a time. Comments call this the tenant's lock.
"""
