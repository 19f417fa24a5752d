"""The writer's implementation of the engine's `World`: the time, new ids, and reads from the database."""

import random
import secrets
from collections.abc import Callable, Collection, Hashable
from decimal import Decimal

import msgspec
from django.conf import settings
from django.db.models import Count, Q

from handrail.wire import FileRef
from handrail_server.agents.config.cache import cached_per_config, definition_at
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.definition import Definition
from handrail_server.agents.policies.approvers import possible_approvers
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.policies.quorum import Approver
from handrail_server.policies.sources import Sources
from handrail_server.runs import bulk, compacted_history, event_log, models
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.effects import Cooldown
from handrail_server.runs.engine.core.events import RunQueued, RunStarted
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import LIVE_STATES, ChildReport, State
from handrail_server.runs.engine.limits.amounts import Caps, TreeUsage
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import MessageSize, View
from handrail_server.runs.files import queries as file_queries
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.queries.requesters import requesters_of
from handrail_server.runs.tasks.queue import STALE
from handrail_server.runs.writer.memory_search_thread import MemoryQuery, Notes
from handrail_server.runs.writer.rows import Rows
from handrail_server.tenants.base.lookup import MAX_ID


class IdAllocator:
    """Gives out the ids of rows before the rows exist, because events name a child or an ask before it is written."""

    def __init__(self) -> None:
        self._prefetched: dict[str, list[int]] = {}
        """On PostgreSQL, the ids that have been fetched and not yet used, highest first."""
        self._last: dict[str, int] = {}
        """On SQLite, the last id that was given out. The transaction has the whole database to itself."""
        self._expected = 1

    def expect(self, count: int) -> None:
        """Discards the prefetched ids, and makes the next fetch of run or conversation ids get `count` at once."""
        self._prefetched, self._expected = {}, max(count, 1)

    def next(self, of: str) -> int:
        """A new id for a `conversation`, a `run` or an `ask`."""
        table = f"runs_{of}"
        if bulk.on_postgres():
            if not self._prefetched.get(of):
                count = 1 if of == "ask" or of in self._prefetched else self._expected
                sql = f"SELECT nextval('{table}_id_seq') FROM generate_series(1, %s::int) ORDER BY 1 DESC"
                self._prefetched[of] = [id for (id,) in bulk.query(sql, count)]
            return self._prefetched[of].pop()
        if of not in self._last:
            sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s"
            self._last[of] = bulk.query(sql, table)[0][0]
        self._last[of] += 1
        return self._last[of]


class BatchWorld:
    """The world of one tenant during one batch. `runs.engine.core.world.World` documents the methods.

    A method that reads rows first flushes the batch, so that it sees the batch's earlier decisions.
    """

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
        self._run_counts: dict[int, dict[str, int]] = {}
        """By root run, the tree's count for each limit on its number of runs."""

    def new_id(self, of: str) -> int:
        return self._ids.next(of)

    def new_secret(self) -> str:
        return secrets.token_hex(16)

    def jitter(self) -> float:
        return random.random()

    def definition(self, agent_id: int, version: int) -> Definition:
        return definition_at(self.config.agents[agent_id], version)

    def prompt(self, digest: str) -> Prompt:
        tenant_id = self.config.tenant_id
        return self._rows.unwritten_prompt(tenant_id, digest) or stored_prompt(tenant_id, digest)

    def cached_prompt(self, key: Hashable, build: Callable[[], Prompt]) -> Prompt:
        prompts = _built_prompts(self.config)
        if (prompt := prompts.get(key)) is None:
            prompt = prompts[key] = build()
        return prompt

    def is_held_by_worker(self, task_id: str) -> bool:
        lock = " FOR UPDATE" if bulk.on_postgres() else ""
        return any(
            row[0] not in (None, STALE)
            for row in bulk.query(f"SELECT holder_id FROM runs_task WHERE id = %s{lock}", task_id)
        )

    def secret_of(self, run_id: int) -> str:
        self._rows.flush()
        events = map(event_log.from_row, models.Event.objects.filter(run_id=run_id, sequence__lte=2))
        # A queued run has no secret yet. A new random one matches no signature, which is the right answer.
        return next((event.origin.secret for event in events if isinstance(event, RunStarted)), self.new_secret())

    def admit_run(self, root_run_id: int) -> str | None:
        if root_run_id not in self._run_counts:
            self._rows.flush()
            self._run_counts[root_run_id] = models.Run.objects.filter(root_run_id=root_run_id).aggregate(
                live_runs_per_tree=Count("id", filter=Q(state__in=LIVE_STATES)), runs_per_tree=Count("id")
            )
        counts = self._run_counts[root_run_id]
        reached = next((limit for limit, count in counts.items() if count >= getattr(self.limits, limit)), None)
        if reached is None:
            self._run_counts[root_run_id] = {limit: count + 1 for limit, count in counts.items()}
        return reached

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
        return StartRun(
            run.id,
            *message,
            limits=limits,
            trace=queued.trace,
            files=queued.files,
            user=run.user,
            started_by=run.started_by,
            caller=CallerStart(CallerRequest.from_prompt(self.prompt(queued.request))) if queued.request else None,
        )

    def sizes(self, conversation_id: int, view: View) -> list[MessageSize]:
        self._rows.flush()
        return compacted_history.message_sizes(conversation_id, view)

    def tree_usage(self, root_run_id: int) -> TreeUsage:
        return self._rows.shares.of_tree(root_run_id)

    def requesters(self, run_ids: Collection[int]) -> set[str]:
        self._rows.flush()
        return requesters_of(run_ids)

    def possible_approvers(self) -> list[Approver]:
        return possible_approvers(self.config.tenant_id)

    def unspent_budget(self) -> int | None:
        if (budget := self.config.monthly_budget) is None:
            return None
        return max(budget - self._rows.ledger.spent(self.config.tenant_id, self.now), 0)

    def cooldowns(self) -> dict[str, Cooldown]:
        return self._rows.cooldowns.of(self.config, self.now)

    def total(self, key: str, within: int) -> Decimal:
        return self._rows.totals.read(self.config.tenant_id, key, within, self.now)

    def held_conversations(self, root_run_id: int, reason: str) -> list[int]:
        return self._rows.shares.held(root_run_id, reason)

    def files(self, conversation_id: int, ids: Collection[str] | None) -> dict[str, FileRef]:
        self._rows.flush()
        return file_queries.files_of_conversation(conversation_id, ids)

    def uploads(self, ids: Collection[str]) -> dict[str, FileRef]:
        self._rows.flush()
        return {id: file.ref for id, file in file_storage.lock(self.config.tenant_id, ids).items() if file.expires_at}

    def file_sources(self, ids: Collection[str]) -> Sources:
        # No flush: a file's sources are written at once, and the row of a child that is starting has no state yet.
        return file_queries.sources_of_files(self.config.tenant_id, ids)

    def skill_text(self, name: str, file: str | None) -> str:
        return skill_actions.read_for_model(self.config.tenant_id, name, file)

    def recall(self, agent_id: int, query: str, k: int, user: str | None) -> Notes:
        return self._notes_for(MemoryQuery(agent_id, query, k, user))


@cached_per_config
def _built_prompts(config: Config) -> dict[Hashable, Prompt]:
    """The prompts that the engine has built from this configuration."""
    return {}
