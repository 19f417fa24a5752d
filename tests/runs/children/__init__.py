"""Runs that launch other agents."""
