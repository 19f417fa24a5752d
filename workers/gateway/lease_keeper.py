"""The thread that renews the leases of this node and its workers, and reports the tasks of workers that are gone.

Every node reports lost tasks for all nodes, so the tasks of a node that has died are recovered too.
"""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from handrail.wire import frame
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.tasks import leases, probes, queue
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.models import Receipt
from handrail_server.workers.gateway.dispatcher import Dispatcher
from handrail_server.workers.gateway.registry import ConnectedWorker

logger = logging.getLogger(__name__)

_CLEANUP_SECONDS = 600
_RECEIPT_LIFETIME = timedelta(hours=24)
_LIVE_KEYS_SQL = (
    "SELECT k.id, t.suspended_at FROM tenants_apikey k LEFT JOIN tenants_tenant t ON t.id = k.tenant_id "
    "WHERE k.revoked_at IS NULL AND k.id IN (...)"
)


def dismiss(worker: ConnectedWorker, reason: str, event: str = "phx_close") -> None:
    """Closes a worker's socket, and tells the worker not to reconnect."""
    worker.push(frame(event, {"reason": reason}))
    worker.push(None)


def dismiss_replaced(worker: ConnectedWorker) -> None:
    dismiss(worker, f"another process has joined as '{worker.join.worker_id}'. Give each worker an id of its own.")


class LeaseKeeper(BackgroundThread):
    def __init__(self, dispatcher: Dispatcher, renew_node: Callable[[], None]) -> None:
        super().__init__("lease keeper", self._check, {"lock_timeout": "1s"})
        self._dispatcher = dispatcher
        self._renew_node = renew_node
        self._registry = dispatcher.registry
        self._healthy_since = self._last_pass = time.monotonic()
        self._renew_at = self._cleanup_at = 0.0

    def on_message(self, message: pubsub.Message) -> None:
        if isinstance(message, pubsub.Changed) and "config" in message.topics:
            self.wake()  # A key may have been revoked.

    def _check(self) -> float:
        """A join, a leave or a change of configuration causes an early pass, which renews and expires nothing."""
        lease: int = settings.LEASE_SECONDS
        if is_due := time.monotonic() >= self._renew_at:
            self._renew_node()
            leases.renew([worker.socket_id for worker in self._registry.workers()])
            self._renew_at = time.monotonic() + lease / 10
        self._check_workers()
        now = time.monotonic()
        if now - self._last_pass > lease / 2:
            self._healthy_since = now
        self._last_pass = now
        # No worker could rejoin while this node or the database was down. So after such a gap, hosted workers get half
        # a lease to come back, and the others a whole one.
        if is_due and now - self._healthy_since >= lease / 2:
            leases.expire(hosted_only=now - self._healthy_since < lease)
        for holder_id, cause in leases.lost_holders().items():
            for task in queue.held_by(holder_id):
                self._dispatcher.report_missing(task, cause)
        for held in self._registry.abandon_overdue():
            ids = {"tenant": held.config.slug, "run_id": held.task.run_id}
            logger.warning("Task %s was cancelled and has not stopped, so it is abandoned", held.task.id, extra=ids)
        if now >= self._cleanup_at:
            self._cleanup_at = now + _CLEANUP_SECONDS
            probes.delete_abandoned()
            user_tokens.delete_expired()
            Receipt.objects.filter(inserted_at__lt=timezone.now() - _RECEIPT_LIFETIME).delete()
        return max(self._renew_at - time.monotonic(), 0)

    def _check_workers(self) -> None:
        """Checks each worker's key and lease, and compares the tasks in the database with those really sent."""
        workers, sent = self._registry.workers(), self._registry.sent()
        stored_tasks = leases.tasks_by_socket([worker.socket_id for worker in workers])
        suspended_at = dict(bulk.query_in(_LIVE_KEYS_SQL, {worker.key_id for worker in workers if worker.key_id}))
        for worker in workers:
            if worker.key_id and worker.key_id not in suspended_at:
                dismiss(worker, "its key was revoked", "key_revoked")
            elif (
                worker.key_id
                and suspended_at[worker.key_id]
                and not worker.held
                and not worker.unacknowledged
                and not stored_tasks.get(worker.socket_id)
            ):
                worker.push(None)  # Its tenant is suspended, and it has finished its last call.
            elif worker.socket_id in stored_tasks:
                if unsent := self._registry.unknown_to(worker, stored_tasks[worker.socket_id]):
                    for task in queue.held_by(worker.holder_id):
                        if task.id in unsent:
                            self._dispatcher.report_missing(task, "unsent")
            elif leases.was_replaced(worker.holder_id):
                dismiss_replaced(worker)
            elif worker in self._registry.workers():
                worker.push(None)  # Its lease ran out while this node was frozen. It will join again.
        # Stop the tasks whose rows another node has deleted. `sent` was read before the rows, so none is too new.
        dropped = [
            held.task.id
            for held in sent
            if held.worker.socket_id in stored_tasks and held.task.id not in stored_tasks[held.worker.socket_id]
        ]
        self._registry.stop(dict.fromkeys(dropped))
