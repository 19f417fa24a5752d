"""A run's rows and events, prepared for templates."""
