"""The pages. Views parse and present; actions do the work."""
