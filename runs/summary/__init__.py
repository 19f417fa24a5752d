"""A summary of what a run did, in under 10 KB. It is computed from the run's events, without a model."""
