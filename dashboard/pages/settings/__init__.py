"""A tenant's members, API keys and retention, and what all tabs under Settings share."""
