"""REST, under /api/v1. Routes parse and present; actions do the work."""
