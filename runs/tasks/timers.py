"""Sends a `Tick` to each conversation whose timer is due. Timers have no table: they are `Conversation.wake_at`."""

import time
from concurrent.futures import Future

from django.db.models import Q

from handrail_server.agents.config.cache import current_config
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.engine.core.inputs import Tick
from handrail_server.runs.models import Ask
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.commands import Deliver
from handrail_server.runs.writer.writer import Writer
from handrail_server.tenants.base import clock, pubsub

_POLL_SECONDS = 1.0
_MAX_PER_PASS = 500
_NEXT_UP_SQL = (
    "SELECT c.wake_at, c.tenant_id, c.id, c.root_id FROM runs_conversation c JOIN tenants_tenant t "
    f"ON t.id = c.tenant_id WHERE c.wake_at <= %s AND t.suspended_at IS NULL ORDER BY c.wake_at LIMIT {_MAX_PER_PASS}"
)
_HAS_OPEN_ASK_SQL = "SELECT 1 FROM runs_ask WHERE tenant_id = %s AND status = 'open' LIMIT 1"


class Timers(BackgroundThread):
    def __init__(self, writer: Writer) -> None:
        super().__init__("timers", self._fire)
        self._writer = writer
        self._ticking: dict[int, Future[int | None]] = {}
        """By conversation, the tick that the writer has not finished yet."""
        self._reconfigured: set[int] = set()
        self._postponed: set[int] = set()
        self._postponed_until = 0.0

    def on_message(self, message: pubsub.Message) -> None:
        if isinstance(message, pubsub.Changed) and not message.topics.isdisjoint(("timers", "config")):
            if "config" in message.topics:
                self._reconfigured.add(message.tenant_id)
            self.wake()

    def _follow_config_changes(self) -> None:
        """Open asks can't wait. Other tenants are handled once for each poll, because changes come in bursts."""
        while self._reconfigured:
            tenant_id = self._reconfigured.pop()
            if tenant_id == pubsub.EVERY_TENANT or bulk.query(_HAS_OPEN_ASK_SQL, tenant_id):
                self._tick_open_asks(tenant_id)
            else:
                self._postponed.add(tenant_id)
        if time.monotonic() >= self._postponed_until:
            while self._postponed:
                current_config(tenant_id := self._postponed.pop())  # Loaded here, so that the writer seldom has to.
                if bulk.query(_HAS_OPEN_ASK_SQL, tenant_id):  # It may have been decided under the old configuration.
                    self._tick_open_asks(tenant_id)
            self._postponed_until = time.monotonic() + _POLL_SECONDS

    def _tick_open_asks(self, tenant_id: int) -> None:
        """Wakes runs whose open asks a change of configuration may affect.

        A raised limit can make an ask unnecessary. After a suspension, an ask's deadline must move.
        """
        affected = Q(kind="limit")
        if tenant_id != pubsub.EVERY_TENANT:
            config = current_config(tenant_id)
            if config.suspensions and (resumed_at := config.suspensions[-1][1]):
                affected |= Q(expires_at__isnull=False, run__updated_at__lt=clock.to_datetime(resumed_at))
            affected &= Q(tenant=tenant_id)
        asks = Ask.objects.filter(affected, status="open")
        for ids in asks.values_list("tenant_id", "run__conversation_id", "run__conversation__root_id"):
            self._writer.submit(Deliver(ConversationRef(*ids), Tick()))

    def _fire(self) -> float:
        """Returns the seconds until the next timer is due, or until the next poll."""
        self._follow_config_changes()
        self._ticking = {id: tick for id, tick in self._ticking.items() if not tick.done()}
        now = clock.now_ms()
        rows: list[tuple[int, int, int, int]] = bulk.query(_NEXT_UP_SQL, now + round(_POLL_SECONDS * 1000))
        for wake_at, tenant_id, id, root_id in rows:
            if wake_at > now:
                return (wake_at - now) / 1000
            if id not in self._ticking:
                self._ticking[id] = self._writer.submit(Deliver(ConversationRef(tenant_id, id, root_id), Tick()))
        return 0.05 if len(rows) == _MAX_PER_PASS else _POLL_SECONDS
