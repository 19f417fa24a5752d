"""The views of runs."""
