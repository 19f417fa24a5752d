"""The form kit: parses what was typed, shows errors beside their fields, and detects edit conflicts."""
