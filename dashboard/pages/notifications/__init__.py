"""Notifications by Slack, e-mail, ntfy and webhook, and their delivery logs."""
