"""The views of a tenant's settings."""
