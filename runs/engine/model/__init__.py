"""Model calls: prompts, requests, replies, retries, the context window and compaction."""
