"""Adding, changing, testing and removing the places that notifications go to."""

import base64
import secrets
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet

from handrail_server.agents import actions
from handrail_server.integrations.notifications import notices
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.schema import SECRET_PREFIX, WrittenWebhook, read_webhook
from handrail_server.runs.models import Ask
from handrail_server.tenants import audit, clock, hints, keys
from handrail_server.tenants.lookup import find
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.sealing import unseal
from handrail_server.tenants.shared_secrets import seal_to_store
from handrail_server.tenants.strict import changed_keys
from handrail_server.tenants.vault_schema import origin_of_url

_PER_TENANT = 20
"""With the few attempts that each may have under way, they take a small share of the hosted worker."""
_PLAIN = [name for name in WrittenWebhook.model_fields if name not in ("url", "secret")]


def create_webhook(actor: Actor, data: dict[str, Any]) -> tuple[Webhook, str | None]:
    """The row, and the signing secret if one was made."""
    actor.require(Permission.ADMINISTER)
    new = read_webhook(data)
    made = _new_secret() if new.kind == "webhook" and not new.secret else None
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        if list_webhooks(actor).count() >= _PER_TENANT:
            raise Conflict(f"A tenant can have {_PER_TENANT} notifications. Delete one first.")
        webhook = Webhook(tenant=actor.tenant, created_by=keys.person_behind(actor))
        _save(actor, webhook, new.model_copy(update={"secret": made or new.secret}))
        audit.record(actor, "webhook.create", f"webhook:{webhook.id}", name=new.name, kind=new.kind, events=new.events)
    return webhook, made


def update_webhook(actor: Actor, id: int, data: dict[str, Any]) -> Webhook:
    """Change only the keys given. Deliveries that wait go to the new address."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        old = as_written(webhook := get_webhook(actor, id))
        new = read_webhook({key: value for key, value in data.items() if _is_a_change(old, key, value)}, old)
        is_moved = new.url and old.url and origin_of_url(new.url) != origin_of_url(old.url)
        if new.kind == "ntfy" and new.secret and is_moved and "secret" not in data:
            raise Invalid.field("secret", "must be entered again before it goes to another server")
        if changed := changed_keys(old.model_dump(), new.model_dump()):
            if "url" in changed or "recipients" in changed:
                webhook.address_set_by = keys.person_behind(actor) or webhook.address_set_by
            _save(actor, webhook, new)
            audit.record(actor, "webhook.update", f"webhook:{id}", name=new.name, changed=changed)
    return webhook


def rotate_secret(actor: Actor, id: int) -> tuple[Webhook, str]:
    actor.require(Permission.ADMINISTER)
    if get_webhook(actor, id).kind != "webhook":
        raise Conflict("Only a webhook is signed.")
    return update_webhook(actor, id, {"secret": (secret := _new_secret())}), secret


def delete_webhook(actor: Actor, id: int) -> Webhook:
    """Its log goes with it, and so does what has yet to be sent."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        webhook = get_webhook(actor, id)
        audit.record(actor, "webhook.delete", f"webhook:{id}", name=webhook.name)
        webhook.delete()
    return webhook


def send_test(actor: Actor, id: int) -> Delivery:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        webhook = _enabled(actor, id)
        delivery = notices.delivery(webhook, notices.about_a_test(actor.tenant.slug), clock.now_ms())
        delivery.save()
        notices.wake_courier(actor.tenant.id)
        audit.record(actor, "webhook.test", f"webhook:{id}", name=webhook.name)
    return delivery


def send_again(actor: Actor, id: int, delivery_id: int) -> Delivery:
    """Now, and under the same id, so that a receiver that has it can tell."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        webhook = _enabled(actor, id)
        delivery = find(webhook.deliveries.select_for_update().defer("body"), actor.tenant, delivery_id, "delivery")
        if delivery.status != Delivery.Status.SENDING:
            delivery.status, delivery.due_at, delivery.tries = Delivery.Status.PENDING, clock.now_ms(), 0
            delivery.save(update_fields=["status", "due_at", "tries"])
        notices.wake_courier(actor.tenant.id)
        audit.record(actor, "webhook.resend", f"webhook:{id}", name=webhook.name, delivery=delivery_id)
    return delivery


def get_webhook(actor: Actor, id: int) -> Webhook:
    actor.require(Permission.INSPECT)
    return find(Webhook.objects.all(), actor.tenant, id, "notification")


def list_webhooks(actor: Actor) -> QuerySet[Webhook]:
    actor.require(Permission.INSPECT)
    return Webhook.objects.filter(tenant=actor.tenant).order_by("name")


def list_deliveries(actor: Actor, id: int) -> QuerySet[Delivery]:
    """Newest first, without their bodies."""
    return get_webhook(actor, id).deliveries.defer("body").order_by("-id")


def as_written(webhook: Webhook) -> WrittenWebhook:
    url, secret = (sealed and unseal(sealed) for sealed in (webhook.sealed_url, webhook.sealed_secret))
    return WrittenWebhook(url=url, secret=secret, **{name: getattr(webhook, name) for name in _PLAIN})


def _is_a_change(old: WrittenWebhook, key: str, value: object) -> bool:
    """What was read can be sent back, and a signed webhook is never left without a secret."""
    return not (key == "secret" and value is None and old.kind == "webhook")


def _enabled(actor: Actor, id: int) -> Webhook:
    if not (webhook := get_webhook(actor, id)).enabled:
        raise Conflict(f"'{webhook.name}' is switched off, so nothing is sent to it.")
    return webhook


def _new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def _save(actor: Actor, webhook: Webhook, new: WrittenWebhook) -> None:
    if list_webhooks(actor).filter(name=new.name).exclude(id=webhook.id).exists():
        raise Invalid.field("name", f"a notification is already called '{new.name}'. Choose another name.")
    if unknown := set(new.agent_ids) - set(webhook.agent_ids) - actions.agent_names(actor.tenant).keys():
        raise Invalid.field("agent_ids", f"this tenant has no agent {min(unknown)}")
    if not (webhook.id and webhook.enabled and "ask.reminder" in webhook.events):
        # Reminders begin with the next ask. A long-standing inbox would otherwise arrive all at once.
        webhook.reminded_through = Ask.objects.aggregate(last=Max("id", default=0))["last"]
    for name in _PLAIN:
        setattr(webhook, name, getattr(new, name))
    webhook.sealed_url, webhook.sealed_secret = (text and seal_to_store(text) for text in (new.url, new.secret))
    webhook.save()
