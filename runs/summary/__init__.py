"""What a run did, in under 10 KB, worked out from its events without a model."""
