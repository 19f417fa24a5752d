"""Routes for runs, conversations, asks, usage and the budget."""
