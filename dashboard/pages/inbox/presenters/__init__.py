"""Asks, prepared for templates. Run pages and the agent chat show them too."""
