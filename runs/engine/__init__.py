"""The pure core: `decide` turns an input into events and effects, and `apply` folds events into state."""
