"""The views of tools."""
