"""API keys. Each has a role, and is shown once.

JOINED: The keys that belong to no tenant: an owner's, and a shared worker's.
"""

from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Forbidden, Unauthorized
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.models import ApiKey, Member, Tenant, User
from handrail_server.tenants.roles import Actor, Owner, Permission

PREFIX = "hr_"
"""Lets people and secret scanners tell a key when they see one."""

OWNER_ROLE = "owner"
"""The role of a key that belongs to no tenant, and manages all."""

REVOKED_MESSAGE = "That API key was revoked. Ask an admin for a new one."


class NewKey(StrictSchema):
    name: Name | None = None
    role: Literal["viewer", "operator", "admin", "client", "worker"]


def create_key(actor: Actor, name: str | None, role: str) -> tuple[ApiKey, str]:
    """The row and the secret. A key without a name gets one like `client-3f9a`, to tell it apart in the audit log."""
    actor.require(Permission.ADMINISTER)
    new = parse(NewKey, {"name": name, "role": str(role)})
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        key, secret = _insert_key(actor.tenant, new.name, new.role, responsible_email(actor))
        audit.record(actor, "key.create", f"key:{key.id}", **_audit_details(key, actor))
    return key, secret


def _audit_details(key: ApiKey, by: Actor | Owner) -> dict[str, object]:
    """For the audit log, whose name for a key need not be unique."""
    through = {"through_key": by.key_id, "made_by": key.created_by} if by.key_id else {}
    return {"name": key.name, "role": key.role, **through}


def _insert_key(tenant: Tenant | None, name: str | None, role: str, created_by: str | None) -> tuple[ApiKey, str]:
    secret = PREFIX + new_token()
    named = {"name": name or f"{role}-{digest(secret)[:4]}", "digest": digest(secret), "last_four": secret[-4:]}
    return ApiKey.objects.create(tenant=tenant, role=role, created_by=created_by, **named), secret


def revoke_key(actor: Actor, id: int) -> ApiKey:
    """Revoking it again changes nothing."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        key = get_key(actor.tenant, id)
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record(actor, "key.revoke", f"key:{id}", name=key.name, role=key.role)
    return key


def get_key(tenant: Tenant, id: int) -> ApiKey:
    return get_by_id(ApiKey.objects.all(), tenant, id, "key")


def list_keys(actor: Actor) -> QuerySet[ApiKey]:
    """Revoked ones too, since the audit log names them."""
    actor.require(Permission.INSPECT)
    return ApiKey.objects.filter(tenant=actor.tenant).order_by("id")


def responsible_email(actor: Actor | Owner) -> str | None:
    """Who acts, or who made the key that does. None for the command line, and for the keys that it made.

    Call it in the transaction that makes something, and under the tenant's lock if there is one. An owner's row or key
    is locked here. So a request that is under way makes nothing that its maker's removal has missed.
    """
    if actor.key_id:
        if (key := ApiKey.objects.select_for_update(no_key=True).get(id=actor.key_id)).revoked_at:
            raise Unauthorized(REVOKED_MESSAGE)
        return key.created_by
    if actor.user_id is None:
        return None
    if isinstance(actor, Owner) or actor.acts_for_installation:
        has_role = User.objects.select_for_update(no_key=True).filter(id=actor.user_id, is_owner=True).exists()
    else:
        has_role = Member.objects.filter(tenant=actor.tenant, user=actor.user_id, role=actor.role).exists()
    if not has_role:
        raise Forbidden("Your role has just changed, so nothing was made.")
    return actor.name


def responsible_user_id(actor: Actor) -> int | None:
    """So that someone's links end with their role, also those that they made with a key."""
    return User.objects.filter(email=responsible_email(actor)).values_list("id", flat=True).first()


class NewInstallationKey(StrictSchema):
    name: Name | None = None
    role: Literal["owner", "worker"]


def create_installation_key(owner: Owner, name: str | None, role: str) -> tuple[ApiKey, str]:
    new = parse(NewInstallationKey, {"name": name, "role": role})
    with transaction.atomic():
        key, secret = _insert_key(None, new.name, new.role, responsible_email(owner))
        audit.record_for_installation(owner.name, "key.create", f"key:{key.id}", **_audit_details(key, owner))
    return key, secret


def revoke_installation_key(owner: Owner, id: int) -> ApiKey:
    """Revoking it again changes nothing."""
    with transaction.atomic():
        key = get_by_id(ApiKey.objects.select_for_update(), None, id, "key")
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record_for_installation(owner.name, "key.revoke", f"key:{id}", name=key.name, role=key.role)
            transaction.on_commit(lambda: pubsub.publish(pubsub.Changed(pubsub.EVERY_TENANT, frozenset({"config"}))))
    return key


def list_installation_keys(owner: Owner) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(tenant=None).order_by("id")
