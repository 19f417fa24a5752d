"""A run's trace summary."""

from ninja import Router

router = Router(tags=["runs"])
