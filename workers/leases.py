"""Renewing the leases of this node and its workers, and reclaiming the tasks of workers that have gone from any."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from handrail.wire import frame
from handrail_server.runs.background import Background
from handrail_server.runs.tasks import holders, probes, queue
from handrail_server.tenants import hints
from handrail_server.tenants.models import ApiKey, Receipt
from handrail_server.workers.dispatcher import Dispatcher
from handrail_server.workers.roster import Link

logger = logging.getLogger(__name__)

_TIDY_SECONDS = 600
_RECEIPTS_LAST = timedelta(hours=24)


def dismiss(link: Link, reason: str, event: str = "phx_close") -> None:
    """Close a worker's socket, and tell it not to come back."""
    link.push(frame(event, {"reason": reason}))
    link.push(None)


def dismiss_replaced(link: Link) -> None:
    dismiss(link, f"another process has joined as '{link.join.worker_id}'. Give each worker an id of its own.")


class Leases(Background):
    def __init__(self, dispatcher: Dispatcher, renew_node: Callable[[], None]) -> None:
        super().__init__("lease keeper", self._keep, {"lock_timeout": "1s"})
        self._dispatcher = dispatcher
        self._renew_node = renew_node
        self._roster = dispatcher.roster
        self._well_since = self._last_pass = time.monotonic()
        self._tidy_at = 0.0

    def hear(self, hint: hints.Hint) -> None:
        if isinstance(hint, hints.Changed) and "config" in hint.topics:
            self.wake()  # A key may have been revoked.

    def _keep(self) -> float:
        lease: int = settings.LEASE_SECONDS
        self._renew_node()
        self._renew()
        now = time.monotonic()
        if now - self._last_pass > lease / 2:
            self._well_since = now
        self._last_pass = now
        # While this node or the database was away no worker could rejoin, so that time doesn't count against them.
        if now - self._well_since >= lease / 2:
            holders.expire(hosted_only=now - self._well_since < lease)
        for holder_id, cause in holders.ended().items():
            for task in queue.held_by(holder_id):
                self._dispatcher.report_missing(task, cause)
        for held in self._roster.abandon_overdue():
            ids = {"tenant": held.config.slug, "run_id": held.task.run_id}
            logger.warning("Task %s was cancelled and has not stopped, so it is abandoned", held.task.id, extra=ids)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_SECONDS
            probes.forget_abandoned()
            Receipt.objects.filter(inserted_at__lt=timezone.now() - _RECEIPTS_LAST).delete()
        return lease / 10

    def _renew(self) -> None:
        links, sent = self._roster.links(), self._roster.sent()
        rows = holders.renew([link.socket_id for link in links])
        keys = ApiKey.objects.filter(id__in={link.key_id for link in links if link.key_id}, revoked_at=None)
        suspended_at = dict(keys.values_list("id", "tenant__suspended_at"))
        for link in links:
            if link.key_id and link.key_id not in suspended_at:
                dismiss(link, "its key was revoked", "key_revoked")
            elif link.key_id and suspended_at[link.key_id] and not link.held and not rows.get(link.socket_id):
                link.push(None)  # Only now, so that no call in hand is lost.
            elif link.socket_id in rows:
                if unsent := self._roster.unknown_to(link, rows[link.socket_id]):
                    for task in queue.held_by(link.holder_id):
                        if task.id in unsent:
                            self._dispatcher.report_missing(task, "unsent")
            elif holders.was_replaced(link.holder_id):
                dismiss_replaced(link)
            elif link in self._roster.links():
                link.push(None)  # Its lease ran out while this node was frozen. It will join afresh.
        # Those that another node has dropped. `sent` was taken before the rows were read, so none is merely new.
        dropped = (h.task.id for h in sent if h.task.id not in rows.get(h.link.socket_id, (h.task.id,)))
        self._roster.stop(dict.fromkeys(dropped))
