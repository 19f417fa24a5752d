"""Conversations and runs: the pure engine, the writer that commits its decisions, and the tasks they need."""
