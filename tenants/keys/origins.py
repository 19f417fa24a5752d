"""The web origins from which browsers may use a tenant's tokens."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from django.db import transaction
from pydantic import BeforeValidator, Field

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.models import AllowedOrigin
from handrail_server.tenants.roles import Actor, Permission

_ORIGIN = re.compile(r"(https?)://([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _as_browsers_send_it(text: str) -> str:
    match = _ORIGIN.fullmatch(text.strip().lower()) if len(text) <= 300 else None
    if match is None or not 0 < (port := int(match[3] or _DEFAULT_PORTS[match[1]])) < 2**16:
        raise ValueError(
            f"{text[:100]!r} is not an origin such as https://app.example.com. "
            "It takes no path or wildcard, and an international name in its xn-- form"
        )
    return f"{match[1]}://{match[2]}" + ("" if port == _DEFAULT_PORTS[match[1]] else f":{port}")


def _normalize(origins: Any) -> list[str]:
    if not isinstance(origins, list) or not all(isinstance(each, str) for each in origins):
        raise ValueError("must be a list of texts")
    return sorted(set(map(_as_browsers_send_it, origins)))


class Cors(StrictSchema):
    origins: Annotated[list[str], Field(max_length=100), BeforeValidator(_normalize)] = []


def list_origins(actor: Actor) -> list[str]:
    actor.require(Permission.INSPECT)
    return sorted(AllowedOrigin.objects.filter(tenant=actor.tenant).values_list("origin", flat=True))


def update_origins(actor: Actor, data: Mapping[str, Any]) -> list[str]:
    """Replaces the list, if `data` has one."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        old = list_origins(actor)
        if (new := parse(Cors, {"origins": old, **data}).origins) != old:
            AllowedOrigin.objects.filter(tenant=actor.tenant).delete()
            AllowedOrigin.objects.bulk_create(AllowedOrigin(tenant=actor.tenant, origin=origin) for origin in new)
            details = audit.change_details({"origins": old}, {"origins": new})
            audit.record(actor, "cors.update", f"tenant:{actor.tenant.id}", **details)
    return new


def tenants_allowing(origin: str) -> set[int]:
    """The ids of the tenants that list the value of an `Origin` header."""
    if not _ORIGIN.fullmatch(origin):
        return set()
    return set(AllowedOrigin.objects.filter(origin=origin).values_list("tenant_id", flat=True))


def early_cors_headers(authorization: bytes) -> dict[str, str]:
    """For a refusal that comes before a token is read. It says nothing about a tenant, so any page may read it."""
    if not authorization.partition(b" ")[2].lstrip().startswith(user_tokens.PREFIX.encode()):
        return {}
    return {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "Retry-After"}
