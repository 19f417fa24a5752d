"""Routes for notifications, the Slack app, schedules, inbound hooks, retention and end users."""
