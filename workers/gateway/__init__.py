"""The node's side of the worker socket: admitting workers, sending tasks, taking results and renewing leases."""
