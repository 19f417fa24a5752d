"""Keeping the nodes of one database on secrets that go together. Each leaves a sample of its own when it starts."""

import logging
import random
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from handrail_server.tenants.base import encryption
from handrail_server.tenants.base.clock import lease_end
from handrail_server.tenants.base.encryption import WrongVaultKeys
from handrail_server.tenants.base.errors import Unavailable
from handrail_server.tenants.models import NodeStart

logger = logging.getLogger(__name__)

_TEXT = "handrail"
_KEPT = timedelta(days=1)
"""After its lease has run out, since a frozen node may yet renew it."""
_ADVICE = (
    "Give every node the same keys. To change them, stop all nodes first, or restart each with OLD,NEW "
    "and only then each with NEW,OLD."
)

own_lease: NodeStart | None = None
"""Of the node that this process runs, if any."""


def changed_secrets() -> list[str]:
    """The settings in which this process differs from the last node that started."""
    if not (last := NodeStart.objects.order_by("id").last()):
        return []
    is_same = {
        "HANDRAIL_SECRET_KEY": last.signature == _signature(),
        "HANDRAIL_VAULT_KEYS": encryption.can_decrypt(last.samples[0]),
    }
    return [setting for setting, same in is_same.items() if not same]


def register_node(name: str) -> NodeStart:
    """Begin a node's lease, unless it and a running node could seal what the other can't open.

    A node that was killed passes for running until its lease runs out, so that is waited for. One that renews its lease
    is not: this node would take its place at its next restart.
    """
    if connection.vendor == "sqlite":  # It takes one node, and the caller has the lock.
        end_all_leases()
    seen: dict[int, datetime] = {}
    while True:
        # Written before the others are read, so that of two nodes that start at once at least one sees the other.
        samples = encryption.encrypt_with_each_key(_TEXT)
        own = NodeStart.objects.create(name=name, signature=_signature(), samples=samples, expires_at=lease_end())
        if not (clashes := [(node, _clash_with(node)) for node in _shut_out_unless_running(_clash_with)]):
            NodeStart.objects.filter(expires_at__lt=Now() - _KEPT).delete()
            return own
        own.delete()
        if not seen:
            logger.warning("%s. Waiting to see whether that node has stopped.", clashes[0][1])
        for node, clash in clashes:
            if seen.setdefault(node.id, node.expires_at) < node.expires_at:
                raise WrongVaultKeys(f"{clash}. {_ADVICE}")
        time.sleep(random.uniform(0.1, 0.3))
        encryption.check_vault_keys()  # That node may have sealed something meanwhile.


def renew_node_lease(own: NodeStart) -> None:
    """Even if it has run out, unless the node was shut out meanwhile."""
    if not NodeStart.objects.filter(id=own.id).update(expires_at=lease_end()):
        raise WrongVaultKeys(
            "This node's lease is gone from the database. Most likely, other vault keys came into use while it was "
            "frozen or cut off. Check HANDRAIL_VAULT_KEYS, and start it again."
        )


def end_node_lease(own: NodeStart) -> None:
    NodeStart.objects.filter(id=own.id).update(expires_at=Now())


def running_nodes() -> QuerySet[NodeStart]:
    return NodeStart.objects.filter(expires_at__gt=Now()).order_by("id")


def end_all_leases() -> None:
    """For a database on which no node can be running, such as a copy."""
    running_nodes().update(expires_at=Now())


def encrypt_for_storage(text: str) -> str:
    """A node that thaws takes up its requests before it learns that it was shut out, and then drains."""
    if own_lease and not NodeStart.objects.filter(id=own_lease.id).exists():
        raise Unavailable("This node is stopping, and stores no secret. Try again.")
    return encryption.encrypt(text)


def require_nodes_can_decrypt() -> None:
    """For a command that is about to seal something, which every node must be able to open."""
    _refuse_if_any_lacks_first_key(_shut_out_unless_running(_lacks_first_key))


def require_ready_for_rotation() -> None:
    """A node with another first key would undo it with each secret that it seals."""
    others = _shut_out_unless_running(lambda node: not encryption.uses_first_key(node.samples[0]))
    _refuse_if_any_lacks_first_key(others)
    if names := "; ".join(node.name for node in others):
        raise WrongVaultKeys(
            f"A node seals under another key than the first of HANDRAIL_VAULT_KEYS, or did a few seconds ago: {names}. "
            "Put the new key first on every node, and for this command."
        )


def _refuse_if_any_lacks_first_key(nodes: list[NodeStart]) -> None:
    if names := "; ".join(node.name for node in nodes if _lacks_first_key(node)):
        raise WrongVaultKeys(
            f"A node is running without the first of HANDRAIL_VAULT_KEYS, or was a few seconds ago: {names}. "
            "It couldn't open what this command seals. Restart every node with that key, or stop them all."
        )


def _shut_out_unless_running(is_at_odds: Callable[[NodeStart], object]) -> list[NodeStart]:
    """Returns the running nodes that are at odds. If there are none, forgets the others, which then can't renew."""
    at_odds = [node.id for node in NodeStart.objects.all() if is_at_odds(node)]
    if running := list(running_nodes().filter(id__in=at_odds)):
        return running
    NodeStart.objects.filter(id__in=at_odds, expires_at__lte=Now()).delete()
    return list(NodeStart.objects.filter(id__in=at_odds))  # Any that renewed its lease just in time.


def _clash_with(node: NodeStart) -> str | None:
    if not encryption.can_decrypt(node.samples[0]):
        return f"The running node ({node.name}) seals secrets under a key that is not in this one's HANDRAIL_VAULT_KEYS"
    if _lacks_first_key(node):
        return f"The running node ({node.name}) lacks the first of this one's HANDRAIL_VAULT_KEYS"
    return None


def _lacks_first_key(node: NodeStart) -> bool:
    return not any(map(encryption.uses_first_key, node.samples))


def _signature() -> str:
    return salted_hmac("handrail.shared_secrets", _TEXT, algorithm="sha256").hexdigest()
