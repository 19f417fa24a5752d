from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet
from django.utils import timezone

from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import parse, suggest
from handrail_server.tenants.models import Credential, Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.node_key_check import encrypt_for_storage
from handrail_server.tenants.vault.schema import (
    CredentialChange,
    NewCredential,
)

MOVE_WINDOW = timedelta(minutes=15)
"""How long after it is entered again a credential may be pointed at another origin."""

PROVIDER_ASKED_FOR_LIMITS = "openai-compatible"
"""Such an endpoint is asked once, and again with another key, since it may have refused the first."""

_LONG_SECRET = 20
"""Four characters of a shorter secret would be a real part of it."""


def create_credential(actor: Actor, name: str, secret: str) -> Credential:
    actor.require(Permission.ADMINISTER)
    new = parse(NewCredential, {"name": name, "secret": secret})
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = Credential(tenant=actor.tenant)
        _name_credential(credential, new.name)
        _enter(credential, new.secret)
        credential.save()
        audit.record(actor, "credential.create", f"credential:{credential.id}", name=credential.name)
    return credential


def update_credential(actor: Actor, id: int, *, name: str | None = None, secret: str | None = None) -> Credential:
    """Rename it, or enter its secret again: to rotate it, or before pointing it at another origin."""
    actor.require(Permission.ADMINISTER)
    change = parse(CredentialChange, {"name": name, "secret": secret})
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        changed = []
        if change.name and change.name != credential.name:
            _name_credential(credential, change.name)
            changed.append("name")
        if change.secret:
            _enter(credential, change.secret)
            credential.movable_until = timezone.now() + MOVE_WINDOW if credential.origin else None
            credential.vault_models.filter(provider=PROVIDER_ASKED_FOR_LIMITS).update(ask_limits_at=0)
            changed.append("secret")
        if changed:
            credential.save()
            audit.record(actor, "credential.update", f"credential:{id}", name=credential.name, changed=changed)
    return credential


def delete_credential(actor: Actor, id: int) -> None:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        if users := sorted(credential.vault_models.values_list("name", flat=True)):
            raise Conflict(
                f"These models use the credential: {', '.join(users)}. Change or delete them first.", models=users
            )
        if users := sorted(credential.mcp_servers.values_list("name", flat=True)):
            raise Conflict(
                f"These MCP servers use the credential: {', '.join(users)}. Change or delete them first.",
                mcp_servers=users,
            )
        if credential.search_endpoints.exists():
            raise Conflict("Web search uses the credential. Change or delete that first.", search=True)
        audit.record(actor, "credential.delete", f"credential:{id}", name=credential.name)
        credential.delete()


def get_credential(tenant: Tenant, id: int) -> Credential:
    return get_by_id(Credential.objects.all(), tenant, id, "credential")


def list_credentials(actor: Actor) -> QuerySet[Credential]:
    actor.require(Permission.INSPECT)
    return Credential.objects.filter(tenant=actor.tenant).order_by("name")


def get_credential_by_name(tenant: Tenant, name: str) -> Credential:
    credentials = Credential.objects.filter(tenant=tenant)
    if credential := credentials.filter(name=name).first():
        return credential
    # The name isn't repeated: people paste the secret itself into this field.
    advice = suggest(name, credentials.values_list("name", flat=True))
    raise Invalid.field("credential", f"must be the name of a stored credential. {advice}")


def require_bindable(credential: Credential, origin: str, user: Model) -> None:
    """Without this an admin could read any secret, by pointing whatever uses it, `user`, at their own host."""
    if credential.origin in ("", origin):
        return
    bound = f"'{credential.name}' is bound to {credential.origin}"
    users: list[Any] = [*credential.vault_models.all(), *credential.mcp_servers.all()]
    others = sorted(other.name for other in users if other != user)
    others += ["web search" for endpoint in credential.search_endpoints.all() if endpoint != user]
    if others:
        raise Invalid.field(
            "credential",
            f"{bound}, for {', '.join(others)}. To send it to {origin}, enter it again as a new credential.",
        )
    if not credential.movable_until or credential.movable_until < timezone.now():
        raise Invalid.field("credential", f"{bound}. To send it to {origin}, enter it again first.")


def bind_to_origin(actor: Actor, credential: Credential, origin: str, user: Model) -> None:
    """Call it inside the transaction that saves `user`."""
    require_bindable(credential, origin, user)
    if credential.origin != origin:
        credential.origin, credential.movable_until = origin, None
        credential.save()
        audit.record(actor, "credential.bind", f"credential:{credential.id}", name=credential.name, origin=origin)


def _name_credential(credential: Credential, name: str) -> None:
    if Credential.objects.filter(tenant_id=credential.tenant_id, name=name).exists():
        raise Invalid.field("name", f"a credential is already called '{name}'. Choose another name.")
    credential.name = name


def _enter(credential: Credential, secret: str) -> None:
    credential.sealed_secret = encrypt_for_storage(secret)
    credential.last_four = secret[-4:] if len(secret) >= _LONG_SECRET else ""
