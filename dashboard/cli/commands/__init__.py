"""One module for each `handrail` command, or group of commands."""
