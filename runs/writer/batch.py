"""One transaction of the writer: the trees that it has locked, and the inputs that it feeds to the engine."""

import logging
import time
from collections import deque
from collections.abc import Collection

import msgspec
from django.db import Error

from handrail.wire import MIB
from handrail_server.agents.config.cache import VERSION_SQL, config_at, current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import LaunchChild, SendInput
from handrail_server.runs.engine.core.inputs import Input, InternalError, StartRun
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.engine.decide import Decision, decide
from handrail_server.runs.models import Conversation
from handrail_server.runs.tasks.budget_gate import BudgetGate
from handrail_server.runs.tasks.queue import ConversationRef, Dispatcher, QueuedTask
from handrail_server.runs.writer.commands import internal_fault
from handrail_server.runs.writer.locks import Locks
from handrail_server.runs.writer.memory_search import MEMORY_SEARCHES, MemoryQuery, Notes
from handrail_server.runs.writer.recent import Recent, Stored
from handrail_server.runs.writer.rows import Rows
from handrail_server.runs.writer.world import BatchWorld, IdAllocator
from handrail_server.tenants.base.errors import NotFound, RequestError

logger = logging.getLogger(__name__)

_read_state = msgspec.json.Decoder(State).decode

_FULL_SECONDS = 0.1
_FULL_BYTES = 4 * MIB


class TreeBusy(Exception):
    """Another node holds the tree's lock, or the tree waits for a search of its agents' memories."""

    def __init__(self, conversation: ConversationRef) -> None:
        self.conversation = conversation


class StartOver(Exception):
    """An input that was partly taken has to wait for a search, so the batch must be undone and tried again."""


class Batch:
    def __init__(self, dispatcher: Dispatcher, recent: Recent) -> None:
        self.rows = Rows()
        self.ids = IdAllocator()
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
        self._unsearched: list[MemoryQuery] = []
        self._searching: set[int] = set()
        """Roots whose inputs wait for a search. They do so for the whole batch, which keeps them in order."""
        self._recalled: set[int] = set()

    @property
    def is_full(self) -> bool:
        """Whether it has taken so long, or has so much to write, that further inputs should wait for the next batch."""
        return self._message_bytes > _FULL_BYTES or time.monotonic() - self._began > _FULL_SECONDS

    def begin(self, homes: Collection[ConversationRef]) -> None:
        self.now = self._locks.try_for({conversation.root_id for conversation in homes})
        self.rows.at = bulk.timestamp(self.now)
        won = {conversation for conversation in homes if self._locks.won[conversation.root_id]}
        self._load({conversation.conversation_id for conversation in won if not self._reuse(conversation)})
        self._began = time.monotonic()  # Waiting for the database is no tenant's doing.

    def config(self, tenant_id: int) -> Config:
        if tenant_id not in self._worlds:
            self._worlds[tenant_id] = self._world(current_config(tenant_id))
        return self._worlds[tenant_id].config

    def state(self, conversation: ConversationRef) -> State:
        """Locks the tree if need be. Until the batch ends, nothing else can change it."""
        if conversation.root_id in self._searching:
            raise TreeBusy(conversation)
        if conversation.root_id not in self._locks.won:
            self._locks.try_for({conversation.root_id})
            self.ids.expect(1)  # Until now, another node could give the tree a run with a higher id.
        if not self._locks.won[conversation.root_id]:
            if bulk.query("SELECT 1 FROM runs_conversation WHERE id = %s", conversation.root_id):
                raise TreeBusy(conversation)
        elif conversation.conversation_id not in self._states:
            self._load({conversation.conversation_id})
        if conversation.conversation_id not in self._states:
            raise NotFound("The conversation has been deleted.")
        return self._states[conversation.conversation_id]

    def exists(self, conversation: ConversationRef) -> bool:
        try:
            self.state(conversation)
        except NotFound:
            return False
        return True

    def forget(self, conversation_ids: Collection[int]) -> None:
        for conversation_id in conversation_ids:
            self._states.pop(conversation_id, None)

    def open_conversation(self, tenant_id: int, agent_id: int, start: StartRun) -> None:
        """Begin a root conversation, under the key that `start` gives."""
        self.config(tenant_id)
        id = self.ids.next("conversation")
        decision = decide(State(id, agent_id), start, self._worlds[tenant_id])
        self._locks.won[id] = True
        self.rows.add_conversation(conversation := ConversationRef(tenant_id, id, id), agent_id, start.conversation_key)
        self._cascade(conversation, start, decision)

    def deliver(self, conversation: ConversationRef, input: Input) -> None:
        if MEMORY_SEARCHES.is_searching(conversation.root_id):
            self._searching.add(conversation.root_id)
        self._root_id, self._unsearched = conversation.root_id, []
        decision = self._decide(conversation, input)
        if self._unsearched:
            self._search(conversation)
            raise TreeBusy(conversation)
        self._cascade(conversation, input, decision)
        if self._unsearched:
            self._search(conversation)
            raise StartOver

    def finish(self) -> None:
        gate = BudgetGate(lambda: self.now, before_reading=self.rows.flush_charges)

        def reserve(task: QueuedTask) -> str | None:
            config = self.config(task.route.tenant_id)
            if holder_id := self._dispatcher.reserve(task, config) if gate.admits(task, config) else None:
                gate.count(task)
            return holder_id

        self.rows.flush_tasks(reserve)

    def after_commit(self) -> None:
        self.rows.after_commit()
        for root_id in self._recalled - self._searching:
            MEMORY_SEARCHES.forget(root_id)
        if transaction := self._locks.transaction:
            for state, size in self.rows.written.values():
                if (run := state.live_run) and run.origin.parent_id is None and state is self._states.get(state.id):
                    self._recent.keep(Stored(state, self.rows.sequences[run.id], size, transaction))
        self._dispatcher.after_commit(self.rows.tasks.values(), self.rows.dropped)

    def close(self) -> None:
        """Its worlds refer back to it. Left to the collector, all that it made costs the node 5% more time."""
        self._worlds.clear()

    def _cascade(self, conversation: ConversationRef, input: Input, decision: Decision) -> None:
        """Take a decision, then those that it causes in other conversations of the tree, first in, first out."""
        pending: deque[tuple[ConversationRef, Input]] = deque()
        while True:
            before = self._states.get(conversation.conversation_id)
            self._message_bytes += max(decision.state.size - (before.size if before else 0), 0)
            self._states[conversation.conversation_id] = decision.state
            self._paused_ms.pop(conversation.conversation_id, None)
            self.rows.take(conversation, input, decision, self._worlds[conversation.tenant_id].config)
            for effect in decision.effects:
                if type(effect) is LaunchChild:
                    child = conversation._replace(conversation_id=effect.child_id)
                    self._states[effect.child_id] = State(effect.child_id, effect.agent_id)
                    self.rows.add_conversation(child, effect.agent_id, key=None)
                    pending.append((child, effect.start))
                elif type(effect) is SendInput:
                    pending.append((conversation._replace(conversation_id=effect.conversation_id), effect.input))
            if not pending:
                return
            conversation, input = pending.popleft()
            try:
                decision = self._decide(conversation, input)
            except RequestError as refusal:  # Half of the cascade has been taken, so the whole batch must be undone.
                raise RuntimeError(f"a conversation refused its relative's input: {refusal}") from refusal

    def _decide(self, conversation: ConversationRef, input: Input) -> Decision:
        state = self.state(conversation)
        world = self._worlds[conversation.tenant_id]
        try:
            return decide(state, input, world, self._paused_ms.get(conversation.conversation_id, 0))
        except (RequestError, Error):
            raise
        except Exception as error:
            if isinstance(input, StartRun | InternalError):
                raise
            ids = {"tenant": world.config.slug, "run_id": state.run and state.run.id}
            logger.exception("The engine failed in conversation %s", conversation.conversation_id, extra=ids)
            return decide(state, internal_fault(error), world)

    def _world(self, config: Config) -> BatchWorld:
        return BatchWorld(self.now, config, self.ids, self.rows, self._relative, self._notes_for)

    def _notes_for(self, query: MemoryQuery) -> Notes:
        """With no answer at hand it gives none, so that the decision goes on and names its other queries too."""
        self._recalled.add(self._root_id)
        if (notes := MEMORY_SEARCHES.answer(self._root_id, query)) is None:
            self._unsearched.append(query)
        return notes or []

    def _search(self, conversation: ConversationRef) -> None:
        MEMORY_SEARCHES.request(conversation.tenant_id, conversation.root_id, dict.fromkeys(self._unsearched))
        self._searching.add(conversation.root_id)

    def _relative(self, root_id: int, id: int) -> State | None:
        """Never loads a conversation of another tree, whose lock this batch may not have."""
        if id not in self._states and bulk.query(
            "SELECT 1 FROM runs_conversation WHERE id = %s AND root_id = %s", id, root_id
        ):
            self._load({id})
        return self._states.get(id)

    def _reuse(self, conversation: ConversationRef) -> bool:
        """Only a root, since the lock shows its own row as it is now, and any other as it was a moment before."""
        stored = self._recent.take(conversation.conversation_id)
        if stored is None or stored.transaction != self._locks.written_by.get(conversation.conversation_id):
            return False
        self._adopt(
            stored.state,
            stored.last_sequence,
            conversation.tenant_id,
            self._locks.config_versions[conversation.tenant_id],
        )
        return True

    def _load(self, conversation_ids: set[int]) -> None:
        # Not part of the locking statement, whose joins would show what was there before the lock was won.
        for state, last_sequence, tenant_id, config_version in bulk.query_in(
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
