"""Model calls, their failures, and compaction."""
