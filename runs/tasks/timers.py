"""Waking conversations whose timers are due. A timer is only `Conversation.wake_at`, which the state determines."""

from concurrent.futures import Future

from django.db.models import Q

from handrail_server.agents.config.cache import current_config
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.engine.core.inputs import Tick
from handrail_server.runs.models import Ask, Conversation
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer.commands import Deliver
from handrail_server.runs.writer.writer import Writer
from handrail_server.tenants.base import clock, pubsub

_POLL_SECONDS = 1.0
_AT_ONCE = 500


class Timers(BackgroundThread):
    def __init__(self, writer: Writer) -> None:
        super().__init__("timers", self._fire)
        self._writer = writer
        self._ticking: dict[int, Future[int | None]] = {}
        self._reconfigured: set[int] = set()

    def on_message(self, hint: pubsub.Message) -> None:
        if isinstance(hint, pubsub.Changed) and not hint.topics.isdisjoint(("timers", "config")):
            if "config" in hint.topics:
                self._reconfigured.add(hint.tenant_id)
            self.wake()

    def _wake_affected(self) -> None:
        """A raised limit may leave nothing to ask. After a suspension, an ask's page should show its new deadline."""
        while self._reconfigured:
            tenant_id = self._reconfigured.pop()
            affected = Q(kind="limit")
            if tenant_id != pubsub.EVERY_TENANT:
                config = current_config(tenant_id)
                if config.pauses and (resumed_at := config.pauses[-1][1]):
                    affected |= Q(expires_at__isnull=False, run__updated_at__lt=clock.to_datetime(resumed_at))
                affected &= Q(tenant=tenant_id)
            asks = Ask.objects.filter(affected, status="open")
            for ids in asks.values_list("tenant_id", "run__conversation_id", "run__conversation__root_id"):
                self._writer.submit(Deliver(ConversationRef(*ids), Tick()))

    def _fire(self) -> float:
        self._wake_affected()
        self._ticking = {id: tick for id, tick in self._ticking.items() if not tick.done()}
        now = clock.now_ms()
        next_up = Conversation.objects.filter(wake_at__lte=now + _POLL_SECONDS * 1000, tenant__suspended_at=None)
        rows = list(next_up.order_by("wake_at").values_list("wake_at", "tenant_id", "id", "root_id")[:_AT_ONCE])
        for wake_at, tenant_id, id, root_id in rows:
            assert wake_at is not None
            if wake_at > now:
                return (wake_at - now) / 1000
            if id not in self._ticking:
                self._ticking[id] = self._writer.submit(Deliver(ConversationRef(tenant_id, id, root_id), Tick()))
        return 0.05 if len(rows) == _AT_ONCE else _POLL_SECONDS
