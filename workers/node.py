"""The threads and the process that move runs along, started and stopped together."""

import logging
import secrets
from collections.abc import Callable

from django.conf import settings

from handrail_server.integrations.notifications.courier import Courier
from handrail_server.integrations.notifications.outbox import Outbox
from handrail_server.integrations.telemetry.recorder import Recorder
from handrail_server.integrations.triggers.scheduler import Scheduler
from handrail_server.integrations.upkeep.pruner import Pruner
from handrail_server.runs import bulk
from handrail_server.runs.tasks import holders
from handrail_server.runs.tasks.timers import Timers
from handrail_server.tenants import hints, shared_secrets
from handrail_server.tenants.models import NodeStart, VaultModel
from handrail_server.tenants.sealing import WrongVaultKeys
from handrail_server.workers.dispatcher import Dispatcher
from handrail_server.workers.hosted.addresses import AllowPrivate
from handrail_server.workers.hosted.launch import Launch
from handrail_server.workers.leases import Leases
from handrail_server.workers.supervisor import Supervisor

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Node:
    def __init__(self, lease: NodeStart, stop: Callable[[], None]) -> None:
        """`stop` leads to `drain`, on another thread. The node calls it when it has a `fault`."""
        self._lease = lease
        self._stop = stop
        self.fault: WrongVaultKeys | None = None
        self.hosted_id = f"hosted@{secrets.token_hex(4)}"
        self.hosted_token = secrets.token_urlsafe(32)
        self.stopping = False
        self._recorder = Recorder()
        self.dispatcher = Dispatcher([Outbox(), self._recorder])
        self.leases = Leases(self.dispatcher, self._renew_lease)
        writer = self.dispatcher.writer
        self._threads = (self.dispatcher, self.leases, Timers(writer), Scheduler(writer), Courier(), Pruner())
        self._supervisor: Supervisor | None = None
        self._stop_listening: list[Callable[[], None]] = []

    @property
    def hosted_worker_is_up(self) -> bool:
        return any(link.is_hosted for link in self.dispatcher.roster.links())

    def start(self, url: str, allow_private: AllowPrivate) -> None:
        """`url` is where the hosted worker finds this node."""
        shared_secrets.own_lease = self._lease
        if not bulk.on_postgres():
            holders.strand_hosted()  # SQLite has one node, so any hosted worker on the books died with the last one.
        self.dispatcher.writer.start()
        for thread in self._threads:
            self._stop_listening.append(hints.listen(None, thread.hear))
            thread.start()
        launch = Launch(
            url=url,
            token=self.hosted_token,
            allow_private=allow_private,
            proxy=settings.OUTBOUND_PROXY,
            ca_bundle=settings.CA_BUNDLE,
            max_frame=settings.LIMITS.body_bytes,
            providers=tuple(VaultModel.objects.values_list("provider", flat=True).distinct()),
        )
        bulk.give_up_connection()
        self._supervisor = Supervisor(launch, lambda: self.hosted_worker_is_up)
        self._supervisor.start()

    def drain(self) -> None:
        """Begin no call on the hosted worker, and store those that are out. The sockets must stay served meanwhile."""
        self.stopping = True
        self.dispatcher.roster.is_closing = True
        if self._supervisor:
            self._supervisor.stop(DRAIN_SECONDS)
        for stop_listening in self._stop_listening:
            stop_listening()
        for thread in (*reversed(self._threads), self.dispatcher.writer):
            thread.stop()
        holders.strand_hosted(self.hosted_id)
        shared_secrets.leave(self._lease)
        self._recorder.close()

    def _renew_lease(self) -> None:
        if self.fault:
            return
        try:
            shared_secrets.renew(self._lease)
        except WrongVaultKeys as error:
            logger.error("Stopping. %s", error)
            self.fault = error
            self.dispatcher.roster.is_closing = True
            self._stop()
