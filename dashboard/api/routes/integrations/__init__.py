"""Routes for notifications, schedules, inbound hooks and retention."""
