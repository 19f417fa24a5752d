"""An agent's memories."""

from ninja import Router

router = Router(tags=["memories"])
