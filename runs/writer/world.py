"""The engine's world, as one batch sees it."""

import random
import secrets
from collections.abc import Callable

import msgspec
from django.conf import settings
from django.db.models import Count, Q

from handrail_server.agents.config.cache import definition_at
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.runs import bulk, compacted_history, event_log, models
from handrail_server.runs.engine.core.events import RunQueued, RunStarted
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import LIVE_STATES, ChildReport, State
from handrail_server.runs.engine.limits.amounts import Caps, TreeUsage
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import MessageSize, View
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.tasks.queue import STALE
from handrail_server.runs.writer.memory_search import MemoryQuery, Notes
from handrail_server.runs.writer.rows import Rows
from handrail_server.tenants.base.lookup import MAX_ID


class IdAllocator:
    """Row ids ahead of their rows, because events name a child or an ask before it is written."""

    def __init__(self) -> None:
        self._ready: dict[str, list[int]] = {}
        self._last: dict[str, int] = {}
        self._expected = 1

    def expect(self, count: int) -> None:
        """Have PostgreSQL give so many ids of runs and conversations at once, and drop those that it gave before."""
        self._ready, self._expected = {}, max(count, 1)

    def next(self, of: str) -> int:
        table = f"runs_{of}"
        if bulk.on_postgres():
            if not self._ready.get(of):
                count = 1 if of == "ask" or of in self._ready else self._expected
                sql = f"SELECT nextval('{table}_id_seq') FROM generate_series(1, %s::int) ORDER BY 1 DESC"
                self._ready[of] = [id for (id,) in bulk.query(sql, count)]
            return self._ready[of].pop()
        if of not in self._last:
            sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s"
            self._last[of] = bulk.query(sql, table)[0][0]
        self._last[of] += 1
        return self._last[of]


class BatchWorld:
    def __init__(
        self,
        now: int,
        config: Config,
        ids: IdAllocator,
        rows: Rows,
        conversation: Callable[[int, int], State | None],
        notes_for: Callable[[MemoryQuery], Notes],
    ) -> None:
        self.now = now
        self.config = config
        self.limits = settings.LIMITS
        self._ids = ids
        self._rows = rows
        self._conversation = conversation
        self._notes_for = notes_for
        self._counts: dict[int, dict[str, int]] = {}

    def new_id(self, of: str) -> int:
        return self._ids.next(of)

    def new_secret(self) -> str:
        return secrets.token_hex(16)

    def jitter(self) -> float:
        return random.random()

    def definition(self, agent_id: int, version: int) -> Definition:
        return definition_at(self.config.agents[agent_id], version)

    def prompt(self, digest: str) -> Prompt:
        return self._rows.unwritten_prompt(self.config.tenant_id, digest) or stored_prompt(
            self.config.tenant_id, digest
        )

    def is_held_by_worker(self, task_id: str) -> bool:
        lock = " FOR UPDATE" if bulk.on_postgres() else ""
        return any(
            row[0] not in (None, STALE)
            for row in bulk.query(f"SELECT holder_id FROM runs_task WHERE id = %s{lock}", task_id)
        )

    def secret_of(self, run_id: int) -> str:
        self._rows.flush()
        events = map(event_log.from_row, models.Event.objects.filter(run_id=run_id, sequence__lte=2))
        # A run that is still queued has none, and nothing can be signed with a new one.
        return next((event.origin.secret for event in events if isinstance(event, RunStarted)), self.new_secret())

    def admit_run(self, root_run_id: int) -> str | None:
        if root_run_id not in self._counts:
            self._rows.flush()
            self._counts[root_run_id] = models.Run.objects.filter(root_run_id=root_run_id).aggregate(
                live_runs_per_tree=Count("id", filter=Q(state__in=LIVE_STATES)), runs_per_tree=Count("id")
            )
        counts = self._counts[root_run_id]
        passed = next((limit for limit, count in counts.items() if count >= getattr(self.limits, limit)), None)
        if passed is None:
            self._counts[root_run_id] = {limit: count + 1 for limit, count in counts.items()}
        return passed

    def conversation(self, root_id: int, id: int) -> State | None:
        return self._conversation(root_id, id) if 0 < id <= MAX_ID else None

    def outcome_of(self, child_id: int, run_id: int) -> ChildReport | None:
        self._rows.flush()
        run = models.Run.objects.filter(id=run_id, conversation_id=child_id).first() if 0 < run_id <= MAX_ID else None
        return ChildReport(child_id, run.id, run.name, run.state, run.output, run.error) if run else None

    def queued_start(self, run_id: int, conversation_key: str) -> StartRun:
        self._rows.flush()
        run = models.Run.objects.get(id=run_id)
        limits = msgspec.convert(run.limits, Caps | None)
        message = (run.user_message, conversation_key, run.trigger_type, run.context, run.metadata)
        queued = event_log.from_row(models.Event.objects.get(run_id=run_id, sequence=1))
        assert isinstance(queued, RunQueued)
        return StartRun(run.id, *message, limits=limits, trace=queued.trace)

    def sizes(self, conversation_id: int, view: View) -> list[MessageSize]:
        self._rows.flush()
        return compacted_history.message_sizes(conversation_id, view)

    def tree_usage(self, root_run_id: int) -> TreeUsage:
        return self._rows.shares.of_tree(root_run_id)

    def unspent_budget(self) -> int | None:
        if (budget := self.config.monthly_budget) is None:
            return None
        return max(budget - self._rows.ledger.spent(self.config.tenant_id, self.now), 0)

    def held_conversations(self, root_run_id: int, reason: str) -> list[int]:
        return self._rows.shares.held(root_run_id, reason)

    def skill_text(self, name: str, file: str | None) -> str:
        return skill_actions.read_for_model(self.config.tenant_id, name, file)

    def recall(self, agent_id: int, query: str, k: int) -> Notes:
        return self._notes_for(MemoryQuery(agent_id, query, k))
