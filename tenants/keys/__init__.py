"""API keys: creating and revoking them, authenticating requests, and rate limits."""
