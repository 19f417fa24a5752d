"""Budgets, usage limits and limits on calls."""
