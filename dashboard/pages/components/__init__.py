"""Presenters that several features use: charts, costs, Markdown, long texts and state badges."""
