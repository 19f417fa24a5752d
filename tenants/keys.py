"""API keys. Each has a role, and is shown once."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Literal

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.tenants import audit, hints
from handrail_server.tenants.lookup import find
from handrail_server.tenants.models import ApiKey, Member, Tenant, User
from handrail_server.tenants.refusals import Forbidden, Unauthorized
from handrail_server.tenants.roles import Actor, Owner, Permission
from handrail_server.tenants.shared_reads import SharedReads
from handrail_server.tenants.strict import Name, Strict, parse
from handrail_server.tenants.tokens import digest, new_token

PREFIX = "hr_"
"""Lets people and secret scanners tell a key when they see one."""

OWNER = "owner"
"""The role of a key that belongs to no tenant, and manages all."""

_REVOKED = "That API key was revoked. Ask an admin for a new one."


class NewKey(Strict):
    name: Name | None = None
    role: Literal["viewer", "operator", "admin", "client", "worker"]


def create_key(actor: Actor, name: str | None, role: str) -> tuple[ApiKey, str]:
    """The row and the secret. A key without a name gets one like `client-3f9a`, to tell it apart in the audit log."""
    actor.require(Permission.ADMINISTER)
    new = parse(NewKey, {"name": name, "role": str(role)})
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        key, secret = mint(actor.tenant, new.name, new.role, person_behind(actor))
        audit.record(actor, "key.create", f"key:{key.id}", **origin_of(key, actor))
    return key, secret


def origin_of(key: ApiKey, by: Actor | Owner) -> dict[str, object]:
    """For the audit log, whose name for a key need not be unique."""
    through = {"through_key": by.key_id, "made_by": key.created_by} if by.key_id else {}
    return {"name": key.name, "role": key.role, **through}


def mint(tenant: Tenant | None, name: str | None, role: str, created_by: str | None) -> tuple[ApiKey, str]:
    secret = PREFIX + new_token()
    named = {"name": name or f"{role}-{digest(secret)[:4]}", "digest": digest(secret), "last_four": secret[-4:]}
    return ApiKey.objects.create(tenant=tenant, role=role, created_by=created_by, **named), secret


def revoke_key(actor: Actor, id: int) -> ApiKey:
    """Revoking it again changes nothing."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        key = get_key(actor.tenant, id)
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record(actor, "key.revoke", f"key:{id}", name=key.name, role=key.role)
    return key


def get_key(tenant: Tenant, id: int) -> ApiKey:
    return find(ApiKey.objects.all(), tenant, id, "key")


def list_keys(actor: Actor) -> QuerySet[ApiKey]:
    """Revoked ones too, since the audit log names them."""
    actor.require(Permission.INSPECT)
    return ApiKey.objects.filter(tenant=actor.tenant).order_by("id")


def identify(secret: str) -> ApiKey:
    """`tenants.bearers` says what it may do."""
    if (key := _with_tenant(digest(secret))) is None:
        raise Unauthorized("That API key is unknown. Create one with `handrail key create`.")
    if key.revoked_at:
        raise Unauthorized(_REVOKED)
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


_shared_rows = SharedReads(_rows)
"""A burst from one program would otherwise take every connection of the pool to read one row."""


@cache
def _lookup() -> tuple[str, Callable[[list[Any]], Iterator[Any]]]:
    """The query, and what turns its columns into the fields' values."""
    compiler = ApiKey.objects.select_related("tenant").filter(digest="").query.get_compiler(connection=connection)
    sql = compiler.as_sql()[0]
    converters = compiler.get_converters([column for column, *_ in compiler.select])
    return sql, partial(compiler.apply_converters, converters=converters)


def person_behind(actor: Actor | Owner) -> str | None:
    """Who acts, or who made the key that does. None for the command line, and for the keys that it made.

    Call it in the transaction that makes something, and under the tenant's lock if there is one. An owner's row or key
    is locked here. So a request that is under way makes nothing that its maker's removal has missed.
    """
    if actor.key_id:
        if (key := ApiKey.objects.select_for_update(no_key=True).get(id=actor.key_id)).revoked_at:
            raise Unauthorized(_REVOKED)
        return key.created_by
    if actor.user_id is None:
        return None
    if isinstance(actor, Owner) or actor.is_from_above:
        has_role = User.objects.select_for_update(no_key=True).filter(id=actor.user_id, is_owner=True).exists()
    else:
        has_role = Member.objects.filter(tenant=actor.tenant, user=actor.user_id, role=actor.role).exists()
    if not has_role:
        raise Forbidden("Your role has just changed, so nothing was made.")
    return actor.name


def user_behind(actor: Actor) -> int | None:
    """So that someone's links end with their role, also those that they made with a key."""
    return User.objects.filter(email=person_behind(actor)).values_list("id", flat=True).first()
