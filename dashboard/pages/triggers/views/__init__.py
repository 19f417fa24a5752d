"""The views of triggers."""
