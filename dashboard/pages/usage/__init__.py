"""Spend and tokens by day, agent and model, and the monthly budget."""
