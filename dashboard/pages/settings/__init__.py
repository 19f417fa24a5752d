"""A tenant's members, groups, API keys, origins, retention and end users, and what all tabs under Settings share."""
