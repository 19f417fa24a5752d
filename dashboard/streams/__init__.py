"""A run's events as they happen, for programs: server-sent events and the client socket."""
