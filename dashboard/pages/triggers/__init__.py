"""Schedules and inbound hooks, which start runs automatically."""
