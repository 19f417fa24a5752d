"""A node is one server process. This module starts and stops its background threads and its hosted worker."""

import logging
import secrets
from collections.abc import Callable

from django.conf import settings

from handrail_server.integrations.audit_chainer import AuditChainer
from handrail_server.integrations.notifications.outbox import OutboxObserver
from handrail_server.integrations.notifications.sender import NotificationSender
from handrail_server.integrations.retention.pruning import Pruner
from handrail_server.integrations.telemetry.observer import TelemetryObserver
from handrail_server.integrations.triggers.scheduler import Scheduler
from handrail_server.runs import bulk
from handrail_server.runs.evals.runner import EvalRunner
from handrail_server.runs.search.indexer import Indexer
from handrail_server.runs.tasks import leases
from handrail_server.runs.tasks.timers import Timers
from handrail_server.runs.writer.recent_events import RECENT_EVENTS
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.encryption import WrongVaultKeys
from handrail_server.tenants.models import NodeStart, VaultModel
from handrail_server.tenants.vault import node_key_check
from handrail_server.workers.gateway import hosted_tokens
from handrail_server.workers.gateway.dispatcher import Dispatcher
from handrail_server.workers.gateway.lease_keeper import LeaseKeeper
from handrail_server.workers.hosted.address_guard import AllowPrivate
from handrail_server.workers.hosted.config import WorkerConfig
from handrail_server.workers.supervisor import Supervisor

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Node:
    def __init__(self, lease: NodeStart, stop: Callable[[], None]) -> None:
        """`stop` must cause `drain` to be called on another thread. The node calls it after setting `fault`."""
        self._lease = lease
        self._stop = stop
        self.fault: WrongVaultKeys | None = None
        self.hosted_id = f"hosted@{secrets.token_hex(4)}"
        self.hosted_token = hosted_tokens.issue()
        self.stopping = False
        self._telemetry = TelemetryObserver()
        self.dispatcher = Dispatcher([RECENT_EVENTS, OutboxObserver(), self._telemetry])
        self.leases = LeaseKeeper(self.dispatcher, self._renew_lease)
        writer = self.dispatcher.writer
        self.audit_chainer = AuditChainer()
        self._threads = (
            self.dispatcher,
            self.leases,
            Timers(writer),
            Scheduler(writer),
            NotificationSender(),
            Pruner(),
            Indexer(),
            EvalRunner(),
            self.audit_chainer,
        )
        self._supervisor: Supervisor | None = None
        self._unsubscribes: list[Callable[[], None]] = []

    @property
    def hosted_worker_is_up(self) -> bool:
        return any(worker.is_hosted for worker in self.dispatcher.registry.workers())

    def start(self, url: str, allow_private: AllowPrivate) -> None:
        """`url` is where the hosted worker can reach this node."""
        node_key_check.own_lease = self._lease
        if not bulk.on_postgres():
            leases.end_hosted_leases()  # SQLite has one node, so any stored hosted worker died with the previous node.
        self.dispatcher.writer.start()
        for thread in self._threads:
            self._unsubscribes.append(pubsub.subscribe(thread.on_message))
            thread.start()
        config = WorkerConfig(
            url=url,
            token=self.hosted_token,
            allow_private=allow_private,
            proxy=settings.OUTBOUND_PROXY,
            ca_bundle=settings.CA_BUNDLE,
            max_frame=settings.LIMITS.body_bytes,
            providers=tuple(VaultModel.objects.values_list("provider", flat=True).distinct()),
        )
        bulk.release_connection()
        self._supervisor = Supervisor(config, lambda: self.hosted_worker_is_up)
        self._supervisor.start()

    def drain(self) -> None:
        """Stops the node. The hosted worker gets no new calls, and the results of its current calls are stored.

        The server must keep serving sockets until this returns.
        """
        self.stopping = True
        self.dispatcher.registry.is_closing = True
        if self._supervisor:
            self._supervisor.stop(DRAIN_SECONDS)
        for unsubscribe in self._unsubscribes:
            unsubscribe()
        for thread in (*reversed(self._threads), self.dispatcher.writer):
            thread.stop()
        leases.end_hosted_leases(self.hosted_id)
        if not self.fault:
            self.audit_chainer.finish()
        node_key_check.end_node_lease(self._lease)
        self._telemetry.close()

    def _renew_lease(self) -> None:
        """Also stops the node if its vault keys no longer match the database."""
        if self.fault:
            return
        try:
            node_key_check.renew_node_lease(self._lease)
        except WrongVaultKeys as error:
            logger.error("Stopping. %s", error)
            self.fault = error
            self.dispatcher.registry.is_closing = True
            self._stop()
