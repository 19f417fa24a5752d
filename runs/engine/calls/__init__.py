"""Tool calls: policy checks, approvals, dispatch to workers, and results."""
