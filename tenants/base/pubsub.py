"""Word that something changed, sent after the commit. Listeners also poll, so a lost hint only costs time."""

import logging
import threading
from collections.abc import Callable
from typing import Literal

from django.db import transaction
from django.db.models import F
from msgspec import Struct

from handrail_server.tenants.models import Tenant

logger = logging.getLogger(__name__)

EVERY_TENANT = 0
"""In place of a tenant's id. Only those who listen to all tenants hear it."""

Topic = Literal["runs", "asks", "tasks", "timers", "deliveries", "config"]


class Changed(Struct, frozen=True, tag=True):
    tenant_id: int
    topics: frozenset[Topic]
    trees: frozenset[int] = frozenset()
    """The root runs of the trees that changed."""


class TextDelta(Struct, frozen=True, tag=True):
    """A piece of a reply that a model is still writing. It is never stored."""

    tenant_id: int
    run_id: int
    step: int
    attempt: int
    offset: int
    text: str


Message = Changed | TextDelta
Subscriber = Callable[[Message], None]

_lock = threading.Lock()
_listeners: dict[int | None, tuple[Subscriber, ...]] = {}


def subscribe(tenant_id: int | None, listener: Subscriber) -> Callable[[], None]:
    """Hear one tenant's hints, or everyone's. Listeners run on the sender's thread and must not block.

    Returns the function that stops listening.
    """

    def stop() -> None:
        with _lock:
            if rest := tuple(other for other in _listeners.pop(tenant_id, ()) if other is not listener):
                _listeners[tenant_id] = rest

    with _lock:
        _listeners[tenant_id] = (*_listeners.get(tenant_id, ()), listener)
    return stop


def publish(hint: Message) -> None:
    with _lock:
        listeners = (*_listeners.get(hint.tenant_id, ()), *_listeners.get(None, ()))
    for listener in listeners:
        try:
            listener(hint)
        except Exception:
            logger.exception("A listener failed on a hint")


def config_changed(tenant_id: int) -> None:
    """Call inside the transaction that changes a tenant's agents, policies, vault, tools, keys or members.

    Called first, it also makes such changes take turns, because it locks the tenant's row.
    """
    Tenant.objects.filter(id=tenant_id).update(config_version=F("config_version") + 1)
    transaction.on_commit(lambda: publish(Changed(tenant_id, frozenset({"config"}))))


def lock_config(tenant_id: int) -> None:
    """Take a turn as `config_changed` does, before it is known whether anything will change."""
    Tenant.objects.select_for_update(no_key=True).filter(id=tenant_id).first()
