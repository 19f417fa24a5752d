"""The worker that each node starts for itself. All of the tenants' outbound traffic leaves from it."""
