"""The owner's pages: tenants, other owners, the installation's keys, shared workers and its audit log."""
