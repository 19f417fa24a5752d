"""The Audit pages."""
