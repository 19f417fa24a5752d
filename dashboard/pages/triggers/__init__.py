"""Schedules and inbound hooks, which start runs without a person."""
