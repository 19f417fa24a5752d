"""Skills, and the starter set."""

from ninja import Router

router = Router(tags=["skills"])
