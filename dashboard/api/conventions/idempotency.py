"""The `Idempotency-Key` header, which makes a POST safe to repeat.

Most routes use the `idempotent` decorator. One that begins with slow work uses `prepare_and_respond_once`. One that
sends a command to the writer passes `idempotency_key_of(request)` to its action, and the writer stores the reply.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from django.http import HttpRequest
from pydantic import BaseModel

from handrail.text import read_json
from handrail_server.dashboard.api.conventions.authentication import OwnerRequest, Request, bearer_of
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Actor

T = TypeVar("T")
Response = TypeVar("Response", bound=BaseModel)

HEADER = "Idempotency-Key"


def header_of(request: HttpRequest) -> str | None:
    if (key := request.headers.get(HEADER)) is not None and not re.fullmatch(r"[ -~]{1,255}", key):
        raise Invalid.field(HEADER, "must be 1 to 255 printable ASCII characters")
    return key


def idempotency_key_of(request: Request | OwnerRequest, digest: str | None = None) -> idempotency.IdempotencyKey | None:
    """The request's idempotency key, or None without the header. Pass a `digest` of the body if it is not JSON."""
    if (key := header_of(request)) is None:
        return None
    body = digest or json_body(request)
    return idempotency.make_idempotency_key(request.auth, request.path_info, key, body, bearer_of(request).secret)


def idempotent(route: Callable[..., BaseModel]) -> Callable[..., Any]:
    """Store the route's response in the same transaction as its work. A repeated request gets the stored response."""

    @functools.wraps(route)
    def once(request: Request, **arguments: Any) -> Any:
        if (key := idempotency_key_of(request)) is None:
            return route(request, **arguments)
        return read_json(idempotency.run_once(request.auth, key, lambda: route(request, **arguments).model_dump_json()))

    return once


def prepare_and_respond_once(
    actor: Actor,
    key: idempotency.IdempotencyKey | None,
    schema: type[Response],
    prepare: Callable[[], T],
    respond: Callable[[T], Response],
) -> Response:
    """Calls `prepare` outside any transaction, and then `respond` as `idempotent` would. A repeat calls neither."""
    if key is None:
        return respond(prepare())
    stored = idempotency.prepare_and_run_once(actor, key, prepare, lambda prepared: respond(prepared).model_dump_json())
    return schema.model_validate_json(stored)
