"""Work for workers: the task queue, leases, the budget check, timers, and calls that belong to no run."""
