"""The vault's credentials: secrets that admins can store and use, but never read back.

A credential is bound to the origin (scheme, host and port) where it is first used. Otherwise an admin could read any
secret by pointing a model at a host of their own. To use it at another origin, they must enter the secret again.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet
from django.utils import timezone

from handrail.providers import MODEL_PROVIDERS
from handrail.providers.service_accounts import is_key_file, read_key_file
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import parse, suggest
from handrail_server.tenants.models import Credential, Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.node_key_check import encrypt_for_storage
from handrail_server.tenants.vault.schema import CredentialChange, NewCredential

MOVE_WINDOW = timedelta(minutes=15)
"""After a secret is entered again, the credential may be bound to another origin within this time."""

_MIN_LENGTH_FOR_LAST_FOUR = 20
"""The last four characters of a shorter secret are not shown, because they would give away too much of it."""


def create_credential(actor: Actor, name: str, secret: str) -> Credential:
    actor.require(Permission.ADMINISTER)
    new = parse(NewCredential, {"name": name, "secret": secret})
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = Credential(tenant=actor.tenant)
        _set_name(credential, new.name)
        _set_secret(credential, new.secret)
        credential.save()
        audit.record(actor, "credential.create", f"credential:{credential.id}", name=credential.name)
    return credential


def update_credential(actor: Actor, id: int, *, name: str | None = None, secret: str | None = None) -> Credential:
    """Renames a credential, or replaces its secret. Entering the secret also allows a move to another origin."""
    actor.require(Permission.ADMINISTER)
    change = parse(CredentialChange, {"name": name, "secret": secret})
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        changed, was = [], {}
        if change.name and change.name != credential.name:
            was["name"] = credential.name
            _set_name(credential, change.name)
            changed.append("name")
        if change.secret:
            _set_secret(credential, change.secret)
            credential.movable_until = timezone.now() + MOVE_WINDOW if credential.origin else None
            # Ask the endpoints for their token limits again, since they may have refused the old secret.
            reporting = [key for key, provider in MODEL_PROVIDERS.items() if provider.reports_limits]
            credential.vault_models.filter(provider__in=reporting).update(ask_limits_at=0)
            changed.append("secret")
        if changed:
            credential.save()
            audit.record(actor, "credential.update", f"credential:{id}", name=credential.name, changed=changed, was=was)
    return credential


def delete_credential(actor: Actor, id: int) -> None:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        if dependents := sorted(credential.vault_models.values_list("name", flat=True)):
            raise Conflict(
                f"These models use the credential: {', '.join(dependents)}. Change or delete them first.",
                models=dependents,
            )
        if dependents := sorted(credential.mcp_servers.values_list("name", flat=True)):
            raise Conflict(
                f"These MCP servers use the credential: {', '.join(dependents)}. Change or delete them first.",
                mcp_servers=dependents,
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
    """For the `credential` field of a model, an MCP server or web search. Raises Invalid for that field."""
    credentials = Credential.objects.filter(tenant=tenant)
    if credential := credentials.filter(name=name).first():
        return credential
    # The message doesn't quote the name, because people sometimes paste the secret itself into this field.
    advice = suggest(name, credentials.values_list("name", flat=True))
    raise Invalid.field("credential", f"must be the name of a stored credential. {advice}")


def require_bindable(credential: Credential, origin: str, used_by: Model) -> None:
    """Raises Invalid unless `used_by`, which is a model, an MCP server or web search, may send the secret to `origin`.

    A new origin is allowed if nothing else uses the credential, and its secret was entered within MOVE_WINDOW.
    """
    if credential.origin in ("", origin):
        return
    bound = f"'{credential.name}' is bound to {credential.origin}"
    dependents: list[Any] = [*credential.vault_models.all(), *credential.mcp_servers.all()]
    others = sorted(other.name for other in dependents if other != used_by)
    others += ["web search" for endpoint in credential.search_endpoints.all() if endpoint != used_by]
    if others:
        raise Invalid.field(
            "credential",
            f"{bound}, for {', '.join(others)}. To send it to {origin}, enter it again as a new credential.",
        )
    if not credential.movable_until or credential.movable_until < timezone.now():
        raise Invalid.field("credential", f"{bound}. To send it to {origin}, enter it again first.")


def bind_to_origin(actor: Actor, credential: Credential, origin: str, used_by: Model) -> None:
    """Binds the credential to `origin`, if `require_bindable` allows it.

    Call it in the transaction that saves `used_by`.
    """
    require_bindable(credential, origin, used_by)
    if credential.origin != origin:
        details = {"name": credential.name, "origin": origin, "was": {"origin": credential.origin}}
        credential.origin, credential.movable_until = origin, None
        credential.save()
        audit.record(actor, "credential.bind", f"credential:{credential.id}", **details)


def _set_name(credential: Credential, name: str) -> None:
    if Credential.objects.filter(tenant_id=credential.tenant_id, name=name).exists():
        raise Invalid.field("name", f"a credential is already called '{name}'. Choose another name.")
    credential.name = name


def _set_secret(credential: Credential, secret: str) -> None:
    credential.sealed_secret = encrypt_for_storage(secret)
    credential.last_four = secret[-4:] if len(secret) >= _MIN_LENGTH_FOR_LAST_FOUR else ""
    if is_key_file(secret):
        with suppress(ValueError):  # Google's console lists an account's keys by their ids.
            credential.last_four = read_key_file(secret).key_id[-4:]
