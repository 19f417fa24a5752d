"""One transaction of the writer: it locks trees, loads their states, and gives inputs to the engine.

A tree is a root conversation with all of its descendants. The root's row is the lock for the whole tree.
"""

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
from handrail_server.runs.writer.memory_search_thread import MEMORY_SEARCHES, MemoryQuery, Notes
from handrail_server.runs.writer.rows import Rows
from handrail_server.runs.writer.totals import TotalsBusy
from handrail_server.runs.writer.world import BatchWorld, IdAllocator
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.errors import NotFound, RequestError

logger = logging.getLogger(__name__)

_read_state = msgspec.json.Decoder(State).decode

_FULL_SECONDS = 0.1
_FULL_BYTES = 4 * MIB

_LOCK_SQL = f"""
    WITH locked AS (SELECT id FROM runs_conversation WHERE id IN (...) FOR NO KEY UPDATE SKIP LOCKED)
    SELECT array_agg(id), {clock.POSTGRES_MS} FROM locked
"""
_SELECT_STATES = f"""
    SELECT c.state, (SELECT last_sequence FROM runs_run WHERE id = c.run_id), c.tenant_id,
        coalesce(({VERSION_SQL.format("c.tenant_id")}), 0)
    FROM runs_conversation c
"""
_LOAD_SQL = f"{_SELECT_STATES} WHERE c.id IN (...)"
_LOCK_AND_LOAD_SQL = f"""
    WITH locked AS (SELECT id, xmin FROM runs_conversation WHERE id IN (...) FOR NO KEY UPDATE SKIP LOCKED)
    SELECT locked.id, {clock.POSTGRES_MS}, loaded.* FROM locked
    LEFT JOIN LATERAL ({_SELECT_STATES} WHERE c.id = locked.id AND c.xmin = locked.xmin LIMIT 1) AS loaded ON true
"""
"""Saves a round trip, for roots only.

A statement reads rows as they were when it began, but locks their newest versions. If another node has changed a root
in between, `xmin` differs and no state is returned. A child can change while its root's row does not, so this check
can't protect children. `LIMIT` keeps the join from being planned as a scan of the whole table.
"""


class TreeBusy(Exception):
    """The command must be tried again later: another node has locked its tree or totals, or a memory search runs."""

    def __init__(self, conversation: ConversationRef) -> None:
        self.conversation = conversation


class StartOver(Exception):
    """A half-applied input needs a memory search, so the whole batch must be rolled back and tried again."""


class Batch:
    """What a command uses to read and change conversations.

    The writer calls `begin`, runs each command, and calls `finish`, all in one transaction. Then it calls
    `after_commit` if the transaction committed, and `close` in any case.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.rows = Rows()
        self.ids = IdAllocator()
        self.now = 0
        self._dispatcher = dispatcher
        self._has_lock: dict[int, bool] = {}
        """For each root conversation that the batch has tried to lock, whether it got the lock."""
        self._states: dict[int, State] = {}
        self._suspended_ms: dict[int, int] = {}
        """By conversation, how long its tenant has been suspended since the conversation last changed.

        The next decision delays the conversation's deadlines by that time.
        """
        self._worlds: dict[int, BatchWorld] = {}
        """The engine's `World` for each tenant in the batch, by the tenant's id."""
        self._began = time.monotonic()
        self._message_bytes = 0
        self._current_root_id = 0
        self._missing_searches: list[MemoryQuery] = []
        """The memory searches that the current input needs, and that have no answer yet."""
        self._postponed: set[int] = set()
        """Roots that wait for a memory search or a total, until the batch ends. That keeps their inputs in order."""
        self._asked_for_search: set[int] = set()
        """Roots for which the engine has asked for the answer to a memory search."""

    @property
    def is_full(self) -> bool:
        """Whether the batch has run so long, or has so much to write, that further commands wait for the next one."""
        return self._message_bytes > _FULL_BYTES or time.monotonic() - self._began > _FULL_SECONDS

    def begin(self, conversations: Collection[ConversationRef]) -> None:
        """Locks and loads the conversations that are known in advance, with at most one statement for each step."""
        root_ids = {each.root_id for each in conversations}
        if bulk.on_postgres() and all(each.id == each.root_id for each in conversations):
            self._lock_and_load(root_ids)
        else:
            self.now = self._try_to_lock(root_ids)
        self.rows.at = bulk.timestamp(self.now)
        self._load({each.id for each in conversations if self._has_lock[each.root_id]} - self._states.keys())
        self._began = time.monotonic()  # Waiting for the database does not count towards `is_full`.

    def config(self, tenant_id: int) -> Config:
        if tenant_id not in self._worlds:
            self._worlds[tenant_id] = self._new_world(current_config(tenant_id))
        return self._worlds[tenant_id].config

    def state(self, conversation: ConversationRef) -> State:
        """Returns the conversation's current state, and locks its tree for the rest of the batch."""
        root_id = conversation.root_id
        if root_id in self._postponed:
            raise TreeBusy(conversation)
        if root_id not in self._has_lock:
            self._try_to_lock({root_id})
            # Until this lock, another node could add a run to the tree. A new run's id must be higher than that one's.
            self.ids.expect(1)
        if not self._has_lock[root_id]:
            if bulk.query("SELECT 1 FROM runs_conversation WHERE id = %s", root_id):
                raise TreeBusy(conversation)
        elif conversation.id not in self._states:
            self._load({conversation.id})
        if conversation.id not in self._states:
            raise NotFound("The conversation has been deleted.")
        return self._states[conversation.id]

    def exists(self, conversation: ConversationRef) -> bool:
        try:
            self.state(conversation)
        except NotFound:
            return False
        return True

    def forget(self, conversation_ids: Collection[int]) -> None:
        """Drops the states of conversations that a command has deleted, and hides their events from observers.

        Otherwise a run that ended in this batch would get a notification, which no deletion could find again.
        """
        self.rows.observed[:] = [each for each in self.rows.observed if each.state.id not in conversation_ids]
        for conversation_id in conversation_ids:
            self._states.pop(conversation_id, None)

    def open_conversation(self, tenant_id: int, agent_id: int, start: StartRun) -> ConversationRef:
        """Creates a root conversation under `start.conversation_key`, and starts its first run."""
        self.config(tenant_id)
        id = self.ids.next("conversation")
        conversation = ConversationRef(tenant_id, id, root_id=id)
        decision = decide(State(id, agent_id), start, self._worlds[tenant_id])
        self._has_lock[id] = True
        self.rows.add_conversation(conversation, agent_id, start.conversation_key, start.user)
        self._cascade(conversation, start, decision)
        return conversation

    def deliver(self, conversation: ConversationRef, input: Input) -> None:
        """Gives an input to the engine, and records all that follows from it in the tree."""
        if MEMORY_SEARCHES.is_searching(conversation.root_id):
            self._postponed.add(conversation.root_id)
        self._current_root_id, self._missing_searches = conversation.root_id, []
        try:
            decision = self._decide(conversation, input)
        except TotalsBusy:  # If a later decision of the cascade raises this, the writer rolls the batch back.
            self._postponed.add(conversation.root_id)
            raise TreeBusy(conversation) from None
        if self._missing_searches:
            self._request_searches(conversation)
            raise TreeBusy(conversation)
        self._cascade(conversation, input, decision)
        if self._missing_searches:
            self._request_searches(conversation)
            raise StartOver

    def finish(self) -> None:
        """Finds workers for the new tasks where it can, and writes all rows that are not yet written."""
        gate = BudgetGate(lambda: self.now, before_reading=self.rows.flush_charges)

        def reserve(task: QueuedTask) -> str | None:
            config = self.config(task.route.tenant_id)
            if task.pause_id or not gate.admits(task, config):
                return None
            if holder_id := self._dispatcher.reserve(task, config):
                gate.count(task)
            return holder_id

        for world in self._worlds.values():
            if world.config.pauses:
                self.rows.mark_paused_tasks(world.config)
        self.rows.flush_tasks(reserve)

    def after_commit(self) -> None:
        self.rows.after_commit()
        for root_id in self._asked_for_search - self._postponed:
            MEMORY_SEARCHES.forget(root_id)
        self._dispatcher.after_commit(self.rows.tasks.values(), self.rows.dropped)

    def close(self) -> None:
        """Breaks the reference cycle with the worlds, so that the batch's memory is freed at once."""
        self._worlds.clear()

    def _try_to_lock(self, root_ids: set[int]) -> int:
        """Locks those of the trees that no other node has locked.

        Returns the time in milliseconds. It is read after locking, so time never runs backwards within a tree.
        """
        if not bulk.on_postgres():  # A transaction on SQLite has locked the whole database.
            self._has_lock |= dict.fromkeys(root_ids, True)
            return clock.now_ms()
        ((locked, now),) = bulk.query_in(_LOCK_SQL, root_ids or {0})  # With no tree to lock, it only reads the time.
        self._has_lock |= dict.fromkeys(root_ids, False) | dict.fromkeys(locked or (), True)
        return int(now + clock.skew_ms)

    def _lock_and_load(self, root_ids: set[int]) -> None:
        """Like `_try_to_lock`, but it sets `now`, and also loads the roots that have not changed in the meantime."""
        locked = bulk.query_in(_LOCK_AND_LOAD_SQL, root_ids)
        self._has_lock |= dict.fromkeys(root_ids, False) | {row[0]: True for row in locked}
        self.now = int(max(row[1] for row in locked) + clock.skew_ms) if locked else self._try_to_lock(set())
        self._keep_states([row[2:] for row in locked if row[2] is not None])

    def _load(self, conversation_ids: set[int]) -> None:
        self._keep_states(bulk.query_in(_LOAD_SQL, conversation_ids))

    def _keep_states(self, loaded: list[tuple[str, int, int, int]]) -> None:
        for text, last_sequence, tenant_id, config_version in loaded:
            state = _read_state(text)
            assert state.run
            self._states[state.id] = state
            self.rows.sequences[state.run.id] = last_sequence
            if tenant_id not in self._worlds or self._worlds[tenant_id].config.version < config_version:
                self._worlds[tenant_id] = self._new_world(config_at(tenant_id, config_version))
            if (config := self._worlds[tenant_id].config).suspensions and state.run.wake_at:
                changed_at = Conversation.objects.values_list("updated_at", flat=True).get(id=state.id)
                self._suspended_ms[state.id] = config.suspended_ms(round(changed_at.timestamp() * 1000), self.now)

    def _decide(self, conversation: ConversationRef, input: Input) -> Decision:
        """Calls the engine. If the engine itself crashes, the run fails visibly and the batch goes on."""
        state = self.state(conversation)
        world = self._worlds[conversation.tenant_id]
        try:
            return decide(state, input, world, self._suspended_ms.get(conversation.id, 0))
        except (RequestError, Error, TotalsBusy):
            raise
        except Exception as error:
            if isinstance(input, StartRun | InternalError):
                raise
            ids = {"tenant": world.config.slug, "run_id": state.run and state.run.id}
            logger.exception("The engine failed in conversation %s", conversation.id, extra=ids)
            return decide(state, internal_fault(error), world)

    def _cascade(self, conversation: ConversationRef, input: Input, decision: Decision) -> None:
        """Records a decision, and then decides the inputs that it sends to other conversations, oldest first."""
        pending: deque[tuple[ConversationRef, Input]] = deque()
        while True:
            before = self._states.get(conversation.id)
            self._message_bytes += max(decision.state.size - (before.size if before else 0), 0)
            self._states[conversation.id] = decision.state
            self._suspended_ms.pop(conversation.id, None)
            self.rows.take(conversation, input, decision, self._worlds[conversation.tenant_id].config)
            for effect in decision.effects:
                if isinstance(effect, LaunchChild):
                    child = conversation._replace(id=effect.child_id)
                    self._states[child.id] = State(child.id, effect.agent_id)
                    self.rows.add_conversation(child, effect.agent_id, key=None, user=effect.start.user)
                    pending.append((child, effect.start))
                elif isinstance(effect, SendInput):
                    pending.append((conversation._replace(id=effect.conversation_id), effect.input))
            if not pending:
                return
            conversation, input = pending.popleft()
            try:
                decision = self._decide(conversation, input)
            except RequestError as error:  # Part of the cascade is recorded, so the whole batch must be rolled back.
                raise RuntimeError(f"a conversation refused its relative's input: {error}") from error

    def _new_world(self, config: Config) -> BatchWorld:
        return BatchWorld(self.now, config, self.ids, self.rows, self._state_in_tree, self._search_result)

    def _state_in_tree(self, root_id: int, id: int) -> State | None:
        """Loads the conversation only if it is in that tree, because the batch may not have another tree's lock."""
        sql = "SELECT 1 FROM runs_conversation WHERE id = %s AND root_id = %s"
        if id not in self._states and bulk.query(sql, id, root_id):
            self._load({id})
        return self._states.get(id)

    def _search_result(self, query: MemoryQuery) -> Notes:
        """If the search has not been made, returns no notes. The engine then goes on and names its other searches."""
        self._asked_for_search.add(self._current_root_id)
        if (notes := MEMORY_SEARCHES.answer(self._current_root_id, query)) is None:
            self._missing_searches.append(query)
        return notes or []

    def _request_searches(self, conversation: ConversationRef) -> None:
        MEMORY_SEARCHES.request(conversation.tenant_id, conversation.root_id, dict.fromkeys(self._missing_searches))
        self._postponed.add(conversation.root_id)
