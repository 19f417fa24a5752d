"""Presenters that several features share: badges, charts, costs, Markdown and long texts."""
