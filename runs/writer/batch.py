"""One transaction of the writer: the trees that it has locked, and the inputs that it feeds to the engine."""

import logging
import time
from collections import deque
from collections.abc import Collection

import msgspec
from django.db import Error

from handrail.wire import MIB
from handrail_server.agents.config import Config
from handrail_server.agents.config_cache import VERSION_SQL, config_at, current_config
from handrail_server.runs import bulk
from handrail_server.runs.engine.decide import Decision, decide
from handrail_server.runs.engine.effects import Launch, Send
from handrail_server.runs.engine.inputs import Fault, Input, Start
from handrail_server.runs.engine.state import State
from handrail_server.runs.models import Conversation
from handrail_server.runs.tasks.gate import Gate
from handrail_server.runs.tasks.queue import Dispatcher, Home, QueuedTask
from handrail_server.runs.writer.commands import fault
from handrail_server.runs.writer.locks import Locks
from handrail_server.runs.writer.recalls import RECALLS, Notes, Query
from handrail_server.runs.writer.recent import Recent, Stored
from handrail_server.runs.writer.rows import Rows
from handrail_server.runs.writer.world import BatchWorld, Ids
from handrail_server.tenants.refusals import NotFound, Refusal

logger = logging.getLogger(__name__)

_read_state = msgspec.json.Decoder(State).decode

_FULL_SECONDS = 0.1
_FULL_BYTES = 4 * MIB


class TreeBusy(Exception):
    """Another node holds the tree's lock, or the tree waits for a search of its agents' memories."""

    def __init__(self, home: Home) -> None:
        self.home = home


class StartOver(Exception):
    """An input that was partly taken has to wait for a search, so the batch must be undone and tried again."""


class Batch:
    def __init__(self, dispatcher: Dispatcher, recent: Recent) -> None:
        self.rows = Rows()
        self.ids = Ids()
        self._dispatcher = dispatcher
        self._recent = recent
        self.now = 0
        self._locks = Locks()
        self._states: dict[int, State] = {}
        self._paused_ms: dict[int, int] = {}
        """By conversation, until a decision has made up for it."""
        self._worlds: dict[int, BatchWorld] = {}
        self._began = time.monotonic()
        self._message_bytes = 0
        self._root_id = 0
        """Of the input that is being decided."""
        self._unsearched: list[Query] = []
        self._searching: set[int] = set()
        """Roots whose inputs wait for a search. They do so for the whole batch, which keeps them in order."""
        self._recalled: set[int] = set()

    @property
    def is_full(self) -> bool:
        """Whether it has taken so long, or has so much to write, that further inputs should wait for the next batch."""
        return self._message_bytes > _FULL_BYTES or time.monotonic() - self._began > _FULL_SECONDS

    def begin(self, homes: Collection[Home]) -> None:
        self.now = self._locks.try_for({home.root_id for home in homes})
        self.rows.at = bulk.timestamp(self.now)
        won = {home for home in homes if self._locks.won[home.root_id]}
        self._load({home.conversation_id for home in won if not self._reuse(home)})
        self._began = time.monotonic()  # Waiting for the database is no tenant's doing.

    def config(self, tenant_id: int) -> Config:
        if tenant_id not in self._worlds:
            self._worlds[tenant_id] = self._world(current_config(tenant_id))
        return self._worlds[tenant_id].config

    def state(self, home: Home) -> State:
        """Locks the tree if need be. Until the batch ends, nothing else can change it."""
        if home.root_id in self._searching:
            raise TreeBusy(home)
        if home.root_id not in self._locks.won:
            self._locks.try_for({home.root_id})
            self.ids.expect(1)  # Until now, another node could give the tree a run with a higher id.
        if not self._locks.won[home.root_id]:
            if bulk.query("SELECT 1 FROM runs_conversation WHERE id = %s", home.root_id):
                raise TreeBusy(home)
        elif home.conversation_id not in self._states:
            self._load({home.conversation_id})
        if home.conversation_id not in self._states:
            raise NotFound("The conversation has been deleted.")
        return self._states[home.conversation_id]

    def exists(self, home: Home) -> bool:
        try:
            self.state(home)
        except NotFound:
            return False
        return True

    def forget(self, conversation_ids: Collection[int]) -> None:
        for conversation_id in conversation_ids:
            self._states.pop(conversation_id, None)

    def open_conversation(self, tenant_id: int, agent_id: int, start: Start) -> None:
        """Begin a root conversation, under the key that `start` gives."""
        self.config(tenant_id)
        id = self.ids.next("conversation")
        decision = decide(State(id, agent_id), start, self._worlds[tenant_id])
        self._locks.won[id] = True
        self.rows.add_conversation(home := Home(tenant_id, id, id), agent_id, start.conversation_key)
        self._cascade(home, start, decision)

    def deliver(self, home: Home, input: Input) -> None:
        if RECALLS.is_searching(home.root_id):
            self._searching.add(home.root_id)
        self._root_id, self._unsearched = home.root_id, []
        decision = self._decide(home, input)
        if self._unsearched:
            self._search(home)
            raise TreeBusy(home)
        self._cascade(home, input, decision)
        if self._unsearched:
            self._search(home)
            raise StartOver

    def finish(self) -> None:
        gate = Gate(lambda: self.now, before_reading=self.rows.flush_charges)

        def reserve(task: QueuedTask) -> str | None:
            config = self.config(task.route.tenant_id)
            if holder_id := self._dispatcher.reserve(task, config) if gate.admits(task, config) else None:
                gate.count(task)
            return holder_id

        self.rows.flush_tasks(reserve)

    def committed(self) -> None:
        self.rows.committed()
        for root_id in self._recalled - self._searching:
            RECALLS.forget(root_id)
        if transaction := self._locks.transaction:
            for state, size in self.rows.written.values():
                if (run := state.live_run) and run.origin.parent_id is None and state is self._states.get(state.id):
                    self._recent.keep(Stored(state, self.rows.sequences[run.id], size, transaction))
        self._dispatcher.committed(self.rows.tasks.values(), self.rows.dropped)

    def close(self) -> None:
        """Its worlds refer back to it. Left to the collector, all that it made costs the node 5% more time."""
        self._worlds.clear()

    def _cascade(self, home: Home, input: Input, decision: Decision) -> None:
        """Take a decision, then those that it causes in other conversations of the tree, first in, first out."""
        pending: deque[tuple[Home, Input]] = deque()
        while True:
            before = self._states.get(home.conversation_id)
            self._message_bytes += max(decision.state.size - (before.size if before else 0), 0)
            self._states[home.conversation_id] = decision.state
            self._paused_ms.pop(home.conversation_id, None)
            self.rows.take(home, input, decision, self._worlds[home.tenant_id].config)
            for effect in decision.effects:
                if type(effect) is Launch:
                    child = home._replace(conversation_id=effect.child_id)
                    self._states[effect.child_id] = State(effect.child_id, effect.agent_id)
                    self.rows.add_conversation(child, effect.agent_id, key=None)
                    pending.append((child, effect.start))
                elif type(effect) is Send:
                    pending.append((home._replace(conversation_id=effect.conversation_id), effect.input))
            if not pending:
                return
            home, input = pending.popleft()
            try:
                decision = self._decide(home, input)
            except Refusal as refusal:  # Half of the cascade has been taken, so the whole batch must be undone.
                raise RuntimeError(f"a conversation refused its relative's input: {refusal}") from refusal

    def _decide(self, home: Home, input: Input) -> Decision:
        state = self.state(home)
        world = self._worlds[home.tenant_id]
        try:
            return decide(state, input, world, self._paused_ms.get(home.conversation_id, 0))
        except (Refusal, Error):
            raise
        except Exception as error:
            if isinstance(input, Start | Fault):
                raise
            ids = {"tenant": world.config.slug, "run_id": state.run and state.run.id}
            logger.exception("The engine failed in conversation %s", home.conversation_id, extra=ids)
            return decide(state, fault(error), world)

    def _world(self, config: Config) -> BatchWorld:
        return BatchWorld(self.now, config, self.ids, self.rows, self._relative, self._notes_for)

    def _notes_for(self, query: Query) -> Notes:
        """With no answer at hand it gives none, so that the decision goes on and names its other queries too."""
        self._recalled.add(self._root_id)
        if (notes := RECALLS.answer(self._root_id, query)) is None:
            self._unsearched.append(query)
        return notes or []

    def _search(self, home: Home) -> None:
        RECALLS.request(home.tenant_id, home.root_id, dict.fromkeys(self._unsearched))
        self._searching.add(home.root_id)

    def _relative(self, root_id: int, id: int) -> State | None:
        """Never loads a conversation of another tree, whose lock this batch may not have."""
        if id not in self._states and bulk.query(
            "SELECT 1 FROM runs_conversation WHERE id = %s AND root_id = %s", id, root_id
        ):
            self._load({id})
        return self._states.get(id)

    def _reuse(self, home: Home) -> bool:
        """Only a root, since the lock shows its own row as it is now, and any other as it was a moment before."""
        stored = self._recent.take(home.conversation_id)
        if stored is None or stored.transaction != self._locks.written_by.get(home.conversation_id):
            return False
        self._adopt(stored.state, stored.last_sequence, home.tenant_id, self._locks.config_versions[home.tenant_id])
        return True

    def _load(self, conversation_ids: set[int]) -> None:
        # Not part of the locking statement, whose joins would show what was there before the lock was won.
        for state, last_sequence, tenant_id, config_version in bulk.query_among(
            "SELECT c.state, (SELECT last_sequence FROM runs_run WHERE id = c.run_id), c.tenant_id, "
            f"coalesce(({VERSION_SQL.format('c.tenant_id')}), 0) "
            "FROM runs_conversation c WHERE c.id IN (...)",
            conversation_ids,
        ):
            self._adopt(_read_state(state), last_sequence, tenant_id, config_version)

    def _adopt(self, state: State, last_sequence: int, tenant_id: int, config_version: int) -> None:
        assert state.run
        self._states[state.id] = state
        self.rows.sequences[state.run.id] = last_sequence
        if tenant_id not in self._worlds or self._worlds[tenant_id].config.version < config_version:
            self._worlds[tenant_id] = self._world(config_at(tenant_id, config_version))
        if (config := self._worlds[tenant_id].config).pauses and state.run.wake_at:
            changed_at = Conversation.objects.values_list("updated_at", flat=True).get(id=state.id)
            self._paused_ms[state.id] = config.paused_ms(round(changed_at.timestamp() * 1000), self.now)
