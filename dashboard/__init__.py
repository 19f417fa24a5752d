"""The outside of Handrail: settings, the server, the command, pages and REST."""
