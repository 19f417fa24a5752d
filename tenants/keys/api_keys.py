"""Creating, listing and revoking API keys. A key's secret is shown once, and only its digest is stored.

Most keys belong to a tenant, and have one of its roles. An installation key belongs to no tenant. It is either an owner
key, which manages all tenants, or a shared worker key, which serves all tenants.
"""

from typing import Annotated, Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Forbidden, Invalid, Unauthorized
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.models import ApiKey, Member, Tenant, User
from handrail_server.tenants.roles import Actor, Owner, Permission

PREFIX = "hr_"
"""Every key starts with this, so that people and secret scanners can recognize one."""

OWNER_ROLE = "owner"
"""The role of an owner key. It is not a `Role`, because those apply within a tenant."""

REVOKED_MESSAGE = "That API key was revoked. Ask an admin for a new one."


class NewKey(StrictSchema):
    name: Name | None = None
    role: Literal["viewer", "operator", "admin", "client", "worker", "ci"]
    agent: Annotated[
        str | int | None,
        Field(description="An agent's name or id. It binds a client key, for /openai/v1, /mcp and /ag-ui only."),
    ] = None


class NewInstallationKey(StrictSchema):
    name: Name | None = None
    role: Literal["owner", "worker"]


def create_key(actor: Actor, name: str | None, role: str, agent_id: int | None = None) -> tuple[ApiKey, str]:
    """Returns the key and its secret. A key without a name gets one like `client-3f9a`, for the audit log.

    `agents.keys.create_key` finds and checks the agent to which a key is bound.
    """
    actor.require(Permission.ADMINISTER)
    new = parse(NewKey, {"name": name, "role": str(role)})
    if agent_id is not None and new.role != "client":
        raise Invalid.field("role", "must be client for a key that is bound to an agent")
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        key, secret = _insert_key(actor.tenant, new.name, new.role, actor, agent_id)
        audit.record(actor, "key.create", f"key:{key.id}", **_audit_details(key, actor))
    return key, secret


def revoke_key(actor: Actor, id: int) -> ApiKey:
    """Revokes a key permanently. Does nothing if it is already revoked."""
    actor.require(Permission.REVOKE)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        key = get_key(actor.tenant, id)
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record(actor, "key.revoke", f"key:{id}", name=key.name, role=key.role)
    return key


def revoke_keys_bound_to(actor: Actor, agent_id: int) -> None:
    for key in ApiKey.objects.filter(tenant=actor.tenant, agent_id=agent_id, revoked_at=None):
        revoke_key(actor, key.id)


def get_key(tenant: Tenant, id: int) -> ApiKey:
    return get_by_id(ApiKey.objects.all(), tenant, id, "key")


def list_keys(actor: Actor) -> QuerySet[ApiKey]:
    """Includes revoked keys, because the audit log refers to them."""
    actor.require(Permission.INSPECT)
    return ApiKey.objects.filter(tenant=actor.tenant).order_by("id")


def create_installation_key(owner: Owner, name: str | None, role: str) -> tuple[ApiKey, str]:
    """Returns the key and its secret."""
    new = parse(NewInstallationKey, {"name": name, "role": role})
    with transaction.atomic():
        key, secret = _insert_key(None, new.name, new.role, owner)
        audit.record_for_installation(owner.name, "key.create", f"key:{key.id}", **_audit_details(key, owner))
    return key, secret


def revoke_installation_key(owner: Owner, id: int) -> ApiKey:
    """Revokes an installation key permanently. Does nothing if it is already revoked."""
    with transaction.atomic():
        key = get_by_id(ApiKey.objects.select_for_update(), None, id, "key")
        if key.revoked_at is None:
            key.revoked_at = timezone.now()
            key.save()
            audit.record_for_installation(owner.name, "key.revoke", f"key:{id}", name=key.name, role=key.role)
            pubsub.announce_config(pubsub.EVERY_TENANT)
    # The streams of its tokens check them again only when their tenant's configuration changes.
    for tenant_id in set(key.tokens.values_list("tenant_id", flat=True)):
        pubsub.config_changed(tenant_id)
    return key


def list_installation_keys(owner: Owner) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(tenant=None).order_by("id")


def responsible_email(actor: Actor | Owner) -> str | None:
    """The address of the person who is acting, or who made the acting key. See `accounts.grants` for its use.

    It is None for the command line, and for keys that were made on the command line.

    Call this in the transaction that creates a grant, and hold the tenant's lock if there is a tenant. It checks again
    that the caller still has their role, and locks the acting key or the owner's row. So a request that races with the
    person's removal either fails, or creates a grant that the removal sees.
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
    """Like `responsible_email`, as a user's id. Links store it, so that they end when that person loses their role."""
    return User.objects.filter(email=responsible_email(actor)).values_list("id", flat=True).first()


def _audit_details(key: ApiKey, by: Actor | Owner) -> dict[str, object]:
    """If one key creates another, the entry gives the creator's id, because the names of keys are not unique."""
    through = {"through_key": by.key_id, "made_by": key.created_by} if by.key_id else {}
    bound = {} if key.agent_id is None else {"agent_id": key.agent_id}
    return {"name": key.name, "role": key.role, **bound, **through}


def _insert_key(
    tenant: Tenant | None, name: str | None, role: str, by: Actor | Owner, agent_id: int | None = None
) -> tuple[ApiKey, str]:
    created_by, through = responsible_email(by), ApiKey.objects.get(id=by.key_id) if by.key_id else None
    makers = {"created_by": created_by, "root_key_id": through and (through.root_key_id or through.id)}
    secret = PREFIX + new_token()
    columns = {"name": name or f"{role}-{digest(secret)[:4]}", "digest": digest(secret), "last_four": secret[-4:]}
    return ApiKey.objects.create(tenant=tenant, role=role, agent_id=agent_id, **makers, **columns), secret
