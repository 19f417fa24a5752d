"""Whom an API key stands for. It is one indexed read, never cached, so that revoking works at once on every node."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from django.db import connection

from handrail_server.tenants import tenancy
from handrail_server.tenants.base.errors import Forbidden, NotFound, RequestError, Unauthorized
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.keys.api_keys import REVOKED_MESSAGE
from handrail_server.tenants.keys.coalescing import CoalescedReads
from handrail_server.tenants.models import ApiKey, Role, Tenant
from handrail_server.tenants.roles import Actor, Owner

TENANT_HEADER = "Handrail-Tenant"


class BearerToken(NamedTuple):
    secret: str
    tenant: str = ""
    """The slug that came with it."""

    def __repr__(self) -> str:
        return f"Bearer({self.tenant})"


def authenticate(bearer: BearerToken, *, or_shared_worker: bool = False) -> Actor:
    key = get_active_key(bearer.secret)
    if key.tenant:
        if bearer.tenant not in ("", key.tenant.slug):
            raise Forbidden(
                f"This key belongs to '{key.tenant.slug}'. Only an owner's can name another in {TENANT_HEADER}."
            )
        if key.tenant.suspended_at:
            raise Forbidden(f"The tenant '{key.tenant.slug}' is suspended. Its keys work again once it is resumed.")
        return Actor(key.tenant, Role(key.role), f"key:{key.name}", key_id=key.id)
    if key.role != api_keys.OWNER_ROLE and not or_shared_worker:
        raise Forbidden("A shared worker's key only connects a worker, and delivers the results of deferred calls.")
    if not bearer.tenant:
        raise RequestError(f"This key belongs to the installation, so name the tenant: `{TENANT_HEADER}: SLUG`.")
    if (tenant := tenancy.find_tenant(bearer.tenant)) is None or tenant.is_being_deleted:
        raise NotFound(f"There is no tenant {bearer.tenant[:100]!r}.")
    role, title = (Role.ADMIN, "owner") if key.role == api_keys.OWNER_ROLE else (Role.WORKER, "shared")
    return Actor(tenant, role, f"{title}:{key.name}", key_id=key.id, acts_for_installation=True)


def authenticate_owner(secret: str) -> Owner:
    if (key := get_active_key(secret)).role != api_keys.OWNER_ROLE:
        raise Forbidden("Only the installation's owner can do this. `handrail key create --role owner` makes a key.")
    return Owner(f"owner:{key.name}", key_id=key.id)


def get_active_key(secret: str) -> ApiKey:
    """`tenants.bearers` says what it may do."""
    if (key := _with_tenant(digest(secret))) is None:
        raise Unauthorized("That API key is unknown. Create one with `handrail key create`.")
    if key.revoked_at:
        raise Unauthorized(REVOKED_MESSAGE)
    return key


def _with_tenant(digest: str) -> ApiKey | None:
    """Every request begins here, and the ORM takes longer to build this query than the rest of a message takes."""
    _, convert = _lookup()
    for row in convert(_rows(digest) if connection.in_atomic_block else _shared_rows(digest)):
        count = len(ApiKey._meta.concrete_fields)
        key = ApiKey(*row[:count])
        key.tenant = Tenant(*row[count:]) if key.tenant_id else None
        return key
    return None


def _rows(digest: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(_lookup()[0], [digest])
        return list(cursor.fetchall())


_shared_rows = CoalescedReads(_rows)
"""A burst from one program would otherwise take every connection of the pool to read one row."""


@cache
def _lookup() -> tuple[str, Callable[[list[Any]], Iterator[Any]]]:
    """The query, and what turns its columns into the fields' values."""
    compiler = ApiKey.objects.select_related("tenant").filter(digest="").query.get_compiler(connection=connection)
    sql = compiler.as_sql()[0]
    converters = compiler.get_converters([column for column, *_ in compiler.select])
    return sql, partial(compiler.apply_converters, converters=converters)
