"""Publish and subscribe within one process: messages that say what a committed transaction changed.

Delivery is not guaranteed. Subscribers also poll the database, so a lost message causes only a delay.
dashboard/live/broadcast.py passes the messages on to browsers, clients and other nodes.
"""

import logging
from collections.abc import Callable
from typing import Literal

from django.db import transaction
from django.db.models import F
from msgspec import Struct

from handrail_server.tenants.models import Tenant

logger = logging.getLogger(__name__)

EVERY_TENANT = 0
"""The `tenant_id` of a message that concerns all tenants.

Only the nodes' background threads act on such a message. Open pages and streams find the change when they next poll.
"""

Topic = Literal["runs", "asks", "tasks", "timers", "deliveries", "evals", "config"]


class Changed(Struct, frozen=True, tag=True):
    """Says which kinds of a tenant's data have changed. With no topics, it says that a member has signed out."""

    tenant_id: int
    topics: frozenset[Topic]
    trees: frozenset[int] = frozenset()
    """The root run of each tree that changed."""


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

_subscribers: list[Subscriber] = []


def subscribe(subscriber: Subscriber) -> Callable[[], None]:
    """Returns the function that unsubscribes. A subscriber runs on the publisher's thread, so it must not block."""
    _subscribers.append(subscriber)
    return lambda: _subscribers.remove(subscriber)


def publish(message: Message, *, skip: Subscriber | None = None) -> None:
    """Calls the subscribers on this thread, except for `skip`. A subscriber's failure is logged, not raised."""
    for subscriber in _subscribers.copy():
        try:
            if subscriber != skip:
                subscriber(message)
        except Exception:
            logger.exception("A subscriber failed on a message")


def config_changed(tenant_id: int) -> None:
    """Marks the tenant's configuration as changed, so that every node reloads it.

    Call it inside the transaction that changes agents, policies, the vault, tools, keys or members. It locks the
    tenant's row, so calling it first also makes such transactions run one at a time.
    """
    Tenant.objects.filter(id=tenant_id).update(config_version=F("config_version") + 1)
    announce_config(tenant_id)


def announce_config(tenant_id: int) -> None:
    """Publishes a change of configuration once the transaction has committed."""
    announce(tenant_id, "config")


def announce(tenant_id: int, topic: Topic) -> None:
    """Publishes the change once the current transaction has committed."""
    transaction.on_commit(lambda: publish(Changed(tenant_id, frozenset({topic}))))


def lock_config(tenant_id: int) -> None:
    """Takes the same lock as `config_changed`, for a transaction that may turn out to change nothing."""
    Tenant.objects.select_for_update(no_key=True).filter(id=tenant_id).first()
