"""Adding, changing and removing inbound hooks."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from handrail_server.integrations.triggers import saving
from handrail_server.integrations.triggers.models import Hook
from handrail_server.integrations.triggers.schema import WrittenHook, read_trigger
from handrail_server.tenants import audit, hints, keys
from handrail_server.tenants.lookup import find
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.sealing import unseal
from handrail_server.tenants.shared_secrets import seal_to_store
from handrail_server.tenants.tokens import digest, new_token

TOKEN_PREFIX = "hk_"
"""Keeps a token from being taken for an id, and lets the log leave it out."""


def save_hook(actor: Actor, id: int | None, data: dict[str, Any]) -> Hook:
    """A new one, or with `id`, a change of only the keys given."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        if id is None:
            hook = Hook(tenant=actor.tenant, created_by=keys.person_behind(actor), **_new_token())
        else:
            hook = get_hook(actor, id)
        old = None if id is None else as_written(hook)
        new = read_trigger(WrittenHook, data, old)
        if new.signature_type == "none":
            if data.get("signing_secret"):
                raise Invalid.field("signing_secret", "would check nothing. Choose a signature_type too.")
            new = new.model_copy(update={"signing_secret": None})
        elif not new.signing_secret:
            raise Invalid.field("signing_secret", f"is required to check {new.signature_type}'s signature")
        sealed_secret = new.signing_secret and seal_to_store(new.signing_secret)
        saving.save(actor, hook, old, new, sealed_secret=sealed_secret)
    return hook


def rotate_token(actor: Actor, id: int) -> Hook:
    """The old address stops at once."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        hook = get_hook(actor, id)
        Hook.objects.filter(id=hook.id).update(address_set_by=keys.person_behind(actor), **_new_token())
        audit.record(actor, "hook.update", f"hook:{id}", name=hook.name, changed=["token"])
        return get_hook(actor, id)


def delete_hook(actor: Actor, id: int) -> Hook:
    actor.require(Permission.ADMINISTER)
    saving.delete(actor, hook := get_hook(actor, id))
    return hook


def get_hook(actor: Actor, id: int) -> Hook:
    return find(list_hooks(actor), actor.tenant, id, "hook")


def list_hooks(actor: Actor) -> QuerySet[Hook]:
    actor.require(Permission.INSPECT)
    return Hook.objects.filter(tenant=actor.tenant).order_by("name")


def path_of(hook: Hook) -> str:
    return f"/api/v1/hooks/{unseal(hook.sealed_token)}"


def as_written(hook: Hook) -> WrittenHook:
    plain = {name: getattr(hook, name) for name in WrittenHook.model_fields if name != "signing_secret"}
    return WrittenHook(**plain, signing_secret=hook.sealed_secret and unseal(hook.sealed_secret))


def _new_token() -> dict[str, str]:
    token = TOKEN_PREFIX + new_token()
    return {"token_digest": digest(token), "sealed_token": seal_to_store(token)}
