"""Doing a request once, however often it is sent."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.conf import settings
from django.db import transaction
from django.utils.crypto import salted_hmac

from handrail_server.tenants.base.encryption import UndecryptableSecret, decrypt, encrypt
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.models import Receipt, Tenant
from handrail_server.tenants.roles import Actor, Owner

T = TypeVar("T")


@dataclass(frozen=True)
class IdempotencyKey:
    id: str
    """The same for every repeat of a request, and the id of its receipt."""
    fingerprint: str
    """Of the body, which a repeat may not change."""

    def require_same_body(self, receipt_fingerprint: str) -> None:
        if receipt_fingerprint != self.fingerprint:
            raise Invalid.field("Idempotency-Key", "was already used with another body. Give each request its own key.")


def make_idempotency_key(actor: Actor | Owner, route: str, key: str, body: Any, api_key: str = "") -> IdempotencyKey:
    """The same on every node, because it depends on none of a node's secrets.

    `body` is parsed JSON, so that spacing and the order of keys don't count. It may hold a password, and a plain hash
    would let a stolen database test guesses. So it is hashed under the sender's `api_key`, which is never stored.
    """
    request = [_tenant_id(actor), actor.key_id, actor.user_id, route, key]
    # Release 0.1.0 hashed both under the node's secret key, and its receipts count until they expire.
    if Receipt.objects.filter(id=(old_id := _hash(request, settings.SECRET_KEY))).exists():
        return IdempotencyKey(old_id, _hash([old_id, body], settings.SECRET_KEY))
    return IdempotencyKey(id := _hash(request, ""), _hash([id, body], api_key))


def run_once(actor: Actor | Owner, idempotency_key: IdempotencyKey, act: Callable[[], str]) -> str:
    """The reply of `act`, stored in its transaction, or the stored one. A refusal stores nothing.

    The reply is sealed because it may hold a new API key.
    """
    with transaction.atomic():
        # The row goes in before the work, so that a simultaneous repeat waits on it and then finds the reply.
        receipt, is_first = Receipt.objects.get_or_create(
            id=idempotency_key.id, defaults={"tenant_id": _tenant_id(actor), "fingerprint": idempotency_key.fingerprint}
        )
        if is_first:
            reply = act()
            receipt.reply = encrypt(reply)
            receipt.save(update_fields=["reply"])
            return reply
    idempotency_key.require_same_body(receipt.fingerprint)
    try:
        return decrypt(receipt.reply)
    except UndecryptableSecret:
        raise Conflict("This request was already done, but its reply is under a retired vault key.") from None


def prepare_and_run_once(
    actor: Actor, idempotency_key: IdempotencyKey, prepare: Callable[[], T], act: Callable[[T], str]
) -> str:
    """For work that must first wait for a worker, which no transaction may span. A repeat skips that too."""
    prepared = functools.cache(prepare)
    if not Receipt.objects.filter(id=idempotency_key.id).exists():
        prepared()
    return run_once(actor, idempotency_key, lambda: act(prepared()))


def move_receipt_to(idempotency_key: IdempotencyKey, tenant: Tenant) -> None:
    """The receipt then goes when the tenant does, and a repeat of the request is done anew."""
    Receipt.objects.filter(id=idempotency_key.id).update(tenant=tenant)


def _tenant_id(actor: Actor | Owner) -> int | None:
    return actor.tenant.id if isinstance(actor, Actor) else None


def _hash(value: Any, secret: str) -> str:
    return salted_hmac("handrail.receipts", json.dumps(value, sort_keys=True), secret, algorithm="sha256").hexdigest()
