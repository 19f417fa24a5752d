"""The `Idempotency-Key` header."""

import functools
import re
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from handrail.text import read_json
from handrail_server.dashboard.api.requests import OwnerRequest, Request, bearer_of, json_body
from handrail_server.tenants import receipts
from handrail_server.tenants.refusals import Invalid

HEADER = "Idempotency-Key"


def ticket_for(request: Request | OwnerRequest, digest: str | None = None) -> receipts.Ticket | None:
    """None without the header. For routes that store the receipt themselves. `digest` stands for a body not in JSON."""
    if (key := request.headers.get(HEADER)) is None:
        return None
    if not re.fullmatch(r"[ -~]{1,255}", key):
        raise Invalid.field(HEADER, "must be 1 to 255 printable ASCII characters")
    body = digest or json_body(request)
    return receipts.make_ticket(request.auth, request.path_info, key, body, bearer_of(request).secret)


def idempotent(route: Callable[..., BaseModel]) -> Callable[..., Any]:
    """Store the route's reply in one transaction with what it did, and give a repeat that reply."""

    @functools.wraps(route)
    def once(request: Request, **arguments: Any) -> Any:
        if (ticket := ticket_for(request)) is None:
            return route(request, **arguments)
        return read_json(receipts.once(request.auth, ticket, lambda: route(request, **arguments).model_dump_json()))

    return once
