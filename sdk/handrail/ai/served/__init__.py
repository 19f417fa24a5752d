"""Serves a user's pydantic-ai agents and toolsets from a worker."""
