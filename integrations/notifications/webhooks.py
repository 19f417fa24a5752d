"""Adding, changing, testing and removing the places that notifications go to."""

import base64
import secrets
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet

from handrail_server.agents import actions
from handrail_server.integrations.notifications import outbox
from handrail_server.integrations.notifications.models import Delivery, Webhook
from handrail_server.integrations.notifications.schema import SECRET_PREFIX, WrittenWebhook, parse_webhook
from handrail_server.runs.models import Ask
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.encryption import decrypt
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.node_key_check import encrypt_for_storage
from handrail_server.tenants.vault.schema import origin_of_url

_PER_TENANT = 20
"""With the few attempts that each may have under way, they take a small share of the hosted worker."""
_PLAIN = [name for name in WrittenWebhook.model_fields if name not in ("url", "secret")]


def create_webhook(actor: Actor, data: dict[str, Any]) -> tuple[Webhook, str | None]:
    """The row, and the signing secret if one was made."""
    actor.require(Permission.ADMINISTER)
    new = parse_webhook(data)
    made = _new_secret() if new.kind == "webhook" and not new.secret else None
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        if list_webhooks(actor).count() >= _PER_TENANT:
            raise Conflict(f"A tenant can have {_PER_TENANT} notifications. Delete one first.")
        webhook = Webhook(tenant=actor.tenant, created_by=api_keys.responsible_email(actor))
        _save(actor, webhook, new.model_copy(update={"secret": made or new.secret}))
        audit.record(actor, "webhook.create", f"webhook:{webhook.id}", name=new.name, kind=new.kind, events=new.events)
    return webhook, made


def update_webhook(actor: Actor, id: int, data: dict[str, Any]) -> Webhook:
    """Change only the keys given. Deliveries that wait go to the new address."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        old = as_written(webhook := get_webhook(actor, id))
        new = parse_webhook({key: value for key, value in data.items() if _is_a_change(old, key, value)}, old)
        is_moved = new.url and old.url and origin_of_url(new.url) != origin_of_url(old.url)
        if new.kind == "ntfy" and new.secret and is_moved and "secret" not in data:
            raise Invalid.field("secret", "must be entered again before it goes to another server")
        if changed := changed_keys(old.model_dump(), new.model_dump()):
            if "url" in changed or "recipients" in changed:
                webhook.address_set_by = api_keys.responsible_email(actor) or webhook.address_set_by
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
        pubsub.config_changed(actor.tenant.id)
        webhook = get_webhook(actor, id)
        audit.record(actor, "webhook.delete", f"webhook:{id}", name=webhook.name)
        webhook.delete()
    return webhook


def send_test(actor: Actor, id: int) -> Delivery:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        webhook = _enabled(actor, id)
        delivery = outbox.build_delivery(webhook, outbox.notice_for_test(actor.tenant.slug), clock.now_ms())
        delivery.save()
        outbox.wake_sender(actor.tenant.id)
        audit.record(actor, "webhook.test", f"webhook:{id}", name=webhook.name)
    return delivery


def send_again(actor: Actor, id: int, delivery_id: int) -> Delivery:
    """Now, and under the same id, so that a receiver that has it can tell."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        webhook = _enabled(actor, id)
        delivery = get_by_id(
            webhook.deliveries.select_for_update().defer("body"), actor.tenant, delivery_id, "delivery"
        )
        if delivery.status != Delivery.Status.SENDING:
            delivery.status, delivery.due_at, delivery.tries = Delivery.Status.PENDING, clock.now_ms(), 0
            delivery.save(update_fields=["status", "due_at", "tries"])
        outbox.wake_sender(actor.tenant.id)
        audit.record(actor, "webhook.resend", f"webhook:{id}", name=webhook.name, delivery=delivery_id)
    return delivery


def get_webhook(actor: Actor, id: int) -> Webhook:
    actor.require(Permission.INSPECT)
    return get_by_id(Webhook.objects.all(), actor.tenant, id, "notification")


def list_webhooks(actor: Actor) -> QuerySet[Webhook]:
    actor.require(Permission.INSPECT)
    return Webhook.objects.filter(tenant=actor.tenant).order_by("name")


def list_deliveries(actor: Actor, id: int) -> QuerySet[Delivery]:
    """Newest first, without their bodies."""
    return get_webhook(actor, id).deliveries.defer("body").order_by("-id")


def as_written(webhook: Webhook) -> WrittenWebhook:
    url, secret = (sealed and decrypt(sealed) for sealed in (webhook.sealed_url, webhook.sealed_secret))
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
    webhook.sealed_url, webhook.sealed_secret = (text and encrypt_for_storage(text) for text in (new.url, new.secret))
    webhook.save()
