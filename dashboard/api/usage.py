"""Usage, cost and the monthly budget."""

from ninja import Router

router = Router(tags=["usage"])
