"""Authenticating a request by its API key.

The key is read from the database for every request and never cached, so a revocation takes effect at once on all nodes.
"""

from copy import copy
from typing import NamedTuple

from django.db import connection

from handrail_server.tenants import tenancy
from handrail_server.tenants.base.errors import Forbidden, NotFound, RequestError, Unauthorized
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.keys.api_keys import OWNER_ROLE, REVOKED_MESSAGE
from handrail_server.tenants.keys.coalescing import CoalescedReads
from handrail_server.tenants.models import ApiKey, Role
from handrail_server.tenants.roles import Actor, Owner

TENANT_HEADER = "Handrail-Tenant"
"""The header in which an installation key names the tenant that it acts in."""


class BearerToken(NamedTuple):
    """The API key that came with a request. Its `repr` hides the secret."""

    secret: str
    tenant: str = ""
    """The slug from TENANT_HEADER, if the request had one."""

    def __repr__(self) -> str:
        return f"BearerToken({self.tenant})"


def authenticate(bearer: BearerToken, *, or_shared_worker: bool = False) -> Actor:
    """The actor that the key stands for. A shared worker key is refused unless `or_shared_worker` is set."""
    key = get_active_key(bearer.secret)
    if key.tenant:
        if bearer.tenant not in ("", key.tenant.slug):
            raise Forbidden(
                f"This key belongs to '{key.tenant.slug}'. Only an owner key can name another in {TENANT_HEADER}."
            )
        if key.tenant.suspended_at:
            raise Forbidden(f"The tenant '{key.tenant.slug}' is suspended. Its keys work again once it is resumed.")
        return Actor(key.tenant, Role(key.role), f"key:{key.name}", key_id=key.id)
    if key.role != OWNER_ROLE and not or_shared_worker:
        raise Forbidden("A shared worker's key only connects a worker, and delivers the results of deferred calls.")
    if not bearer.tenant:
        raise RequestError(f"This key belongs to the installation, so name the tenant: `{TENANT_HEADER}: SLUG`.")
    if (tenant := tenancy.find_tenant(bearer.tenant)) is None or tenant.is_being_deleted:
        raise NotFound(f"There is no tenant {bearer.tenant[:100]!r}.")
    role, prefix = (Role.ADMIN, "owner") if key.role == OWNER_ROLE else (Role.WORKER, "shared")
    return Actor(tenant, role, f"{prefix}:{key.name}", key_id=key.id, acts_for_installation=True)


def authenticate_owner(secret: str) -> Owner:
    if (key := get_active_key(secret)).role != OWNER_ROLE:
        raise Forbidden("Only the installation's owner can do this. `handrail key create --role owner` makes a key.")
    return Owner(f"owner:{key.name}", key_id=key.id)


def get_active_key(secret: str) -> ApiKey:
    """The key with this secret, with its tenant loaded. Raises Unauthorized if it is unknown or revoked."""
    if (key := _read_key(digest(secret))) is None:
        raise Unauthorized("That API key is unknown. Create one with `handrail key create`.")
    if key.revoked_at:
        raise Unauthorized(REVOKED_MESSAGE)
    return key


def _read_key(digest: str) -> ApiKey | None:
    if connection.in_atomic_block:  # A transaction must read on its own connection, to see its own writes.
        return _query_key(digest)
    if key := copy(_query_key_coalesced(digest)):  # Other requests may have been given the same objects.
        key.tenant = copy(key.tenant)
    return key


def _query_key(digest: str) -> ApiKey | None:
    return ApiKey.objects.select_related("tenant").filter(digest=digest).first()


_query_key_coalesced = CoalescedReads(_query_key)
"""Without coalescing, a burst of requests with one key could take every pooled connection to read the same row."""
