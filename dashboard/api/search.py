"""Where `web_search` asks."""

from ninja import Router

router = Router(tags=["search"])
