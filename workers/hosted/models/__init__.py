"""Calls to vault models.

`service`, `fair_queue` and `scripted` are imported at start. The rest are imported on first use, because pydantic-ai
takes seconds to load.
"""
