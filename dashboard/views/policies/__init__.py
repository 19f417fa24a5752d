"""The Policies pages."""
