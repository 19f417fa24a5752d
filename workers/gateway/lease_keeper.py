"""Renewing the leases of this node and its workers, and reclaiming the tasks of workers that have gone from any."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from handrail.wire import frame
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.tasks import leases, probes, queue
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.models import ApiKey, Receipt
from handrail_server.workers.gateway.dispatcher import Dispatcher
from handrail_server.workers.gateway.registry import ConnectedWorker

logger = logging.getLogger(__name__)

_TIDY_SECONDS = 600
_RECEIPTS_LAST = timedelta(hours=24)


def dismiss(worker: ConnectedWorker, reason: str, event: str = "phx_close") -> None:
    """Close a worker's socket, and tell it not to come back."""
    worker.push(frame(event, {"reason": reason}))
    worker.push(None)


def dismiss_replaced(worker: ConnectedWorker) -> None:
    dismiss(worker, f"another process has joined as '{worker.join.worker_id}'. Give each worker an id of its own.")


class LeaseKeeper(BackgroundThread):
    def __init__(self, dispatcher: Dispatcher, renew_node: Callable[[], None]) -> None:
        super().__init__("lease keeper", self._keep, {"lock_timeout": "1s"})
        self._dispatcher = dispatcher
        self._renew_node = renew_node
        self._roster = dispatcher.registry
        self._well_since = self._last_pass = time.monotonic()
        self._tidy_at = 0.0

    def on_message(self, hint: pubsub.Message) -> None:
        if isinstance(hint, pubsub.Changed) and "config" in hint.topics:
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
            leases.expire(hosted_only=now - self._well_since < lease)
        for holder_id, cause in leases.lost_holders().items():
            for task in queue.held_by(holder_id):
                self._dispatcher.report_missing(task, cause)
        for held in self._roster.abandon_overdue():
            ids = {"tenant": held.config.slug, "run_id": held.task.run_id}
            logger.warning("Task %s was cancelled and has not stopped, so it is abandoned", held.task.id, extra=ids)
        if now >= self._tidy_at:
            self._tidy_at = now + _TIDY_SECONDS
            probes.delete_abandoned()
            Receipt.objects.filter(inserted_at__lt=timezone.now() - _RECEIPTS_LAST).delete()
        return lease / 10

    def _renew(self) -> None:
        workers, sent = self._roster.workers(), self._roster.sent()
        rows = leases.renew([worker.socket_id for worker in workers])
        keys = ApiKey.objects.filter(id__in={worker.key_id for worker in workers if worker.key_id}, revoked_at=None)
        suspended_at = dict(keys.values_list("id", "tenant__suspended_at"))
        for worker in workers:
            if worker.key_id and worker.key_id not in suspended_at:
                dismiss(worker, "its key was revoked", "key_revoked")
            elif worker.key_id and suspended_at[worker.key_id] and not worker.held and not rows.get(worker.socket_id):
                worker.push(None)  # Only now, so that no call in hand is lost.
            elif worker.socket_id in rows:
                if unsent := self._roster.unknown_to(worker, rows[worker.socket_id]):
                    for task in queue.held_by(worker.holder_id):
                        if task.id in unsent:
                            self._dispatcher.report_missing(task, "unsent")
            elif leases.was_replaced(worker.holder_id):
                dismiss_replaced(worker)
            elif worker in self._roster.workers():
                worker.push(None)  # Its lease ran out while this node was frozen. It will join afresh.
        # Those that another node has dropped. `sent` was taken before the rows were read, so none is merely new.
        dropped = (h.task.id for h in sent if h.task.id not in rows.get(h.worker.socket_id, (h.task.id,)))
        self._roster.stop(dict.fromkeys(dropped))
