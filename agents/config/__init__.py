"""A tenant's configuration as one immutable snapshot, and each node's cache of those snapshots."""
