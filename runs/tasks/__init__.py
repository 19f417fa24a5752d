"""Work for workers: the queue, and the leases of those who hold it."""
