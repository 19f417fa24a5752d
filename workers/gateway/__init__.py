"""The node's side of the worker socket: it admits workers, sends them tasks, takes their results and renews their leases."""
