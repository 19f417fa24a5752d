"""Connects Handrail's tasks to pydantic-ai, for `Worker` and for the server's hosted worker.

Importing pydantic-ai takes a second, so import these modules only when they are needed.
"""
