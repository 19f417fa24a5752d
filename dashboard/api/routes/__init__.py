"""The REST routes, in one folder for each top-level package that they expose."""
