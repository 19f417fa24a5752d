"""Routes for runs, conversations, asks, calls, files, feedback, pauses, evals, usage and the budget."""
