"""The `Idempotency-Key` header."""

import functools
import re
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from handrail.text import read_json
from handrail_server.dashboard.api.conventions.authentication import OwnerRequest, Request, bearer_of
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.errors import Invalid

HEADER = "Idempotency-Key"


def ticket_for(request: Request | OwnerRequest, digest: str | None = None) -> idempotency.IdempotencyKey | None:
    """None without the header. For routes that store the receipt themselves. `digest` stands for a body not in JSON."""
    if (key := request.headers.get(HEADER)) is None:
        return None
    if not re.fullmatch(r"[ -~]{1,255}", key):
        raise Invalid.field(HEADER, "must be 1 to 255 printable ASCII characters")
    body = digest or json_body(request)
    return idempotency.make_idempotency_key(request.auth, request.path_info, key, body, bearer_of(request).secret)


def idempotent(route: Callable[..., BaseModel]) -> Callable[..., Any]:
    """Store the route's reply in one transaction with what it did, and give a repeat that reply."""

    @functools.wraps(route)
    def once(request: Request, **arguments: Any) -> Any:
        if (idempotency_key := ticket_for(request)) is None:
            return route(request, **arguments)
        return read_json(
            idempotency.run_once(request.auth, idempotency_key, lambda: route(request, **arguments).model_dump_json())
        )

    return once
