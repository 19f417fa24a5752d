"""Validating values against the JSON Schemas that tenants write, in bounded time."""
