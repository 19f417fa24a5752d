"""Handrail's Django project: settings, the web server, the `handrail` command, the pages and the REST API."""
