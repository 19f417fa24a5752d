"""Group commit: one thread takes the inputs now waiting and stores their outcome in one transaction."""
