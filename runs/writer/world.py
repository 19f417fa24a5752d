"""The engine's world, as one batch sees it."""

import random
import secrets

from django.conf import settings

from agents.config import Config
from agents.config_cache import definition_at
from agents.definition import Definition
from runs import bulk, event_log, models
from runs.engine.events import RunStarted
from runs.engine.prompt import Prompt
from runs.engine.state import LIVE_STATES
from runs.requests import stored_prompt
from runs.tasks.queue import STALE
from runs.writer.rows import Rows


class Ids:
    """Row ids ahead of their rows, because events name a child or an ask before it is written."""

    def __init__(self) -> None:
        self._last: dict[str, int] = {}

    def next(self, of: str) -> int:
        table = f"runs_{of}"
        if bulk.on_postgres():
            return int(bulk.query(f"SELECT nextval('{table}_id_seq')")[0][0])
        if of not in self._last:
            self._last[of] = bulk.query("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s", table)[0][
                0
            ]
        self._last[of] += 1
        return self._last[of]


class BatchWorld:
    def __init__(self, now: int, config: Config, ids: Ids, rows: Rows) -> None:
        self.now = now
        self.config = config
        self.limits = settings.LIMITS
        self._ids = ids
        self._rows = rows
        self._live_runs: dict[int, int] = {}

    def new_id(self, of: str) -> int:
        return self._ids.next(of)

    def new_secret(self) -> str:
        return secrets.token_hex(16)

    def jitter(self) -> float:
        return random.random()

    def definition(self, agent_id: int, version: int) -> Definition:
        return definition_at(self.config.agents[agent_id], version)

    def prompt(self, digest: str) -> Prompt:
        return stored_prompt(self.config.tenant_id, digest)

    def is_out(self, task_id: str) -> bool:
        lock = " FOR UPDATE" if bulk.on_postgres() else ""
        return any(
            row[0] not in (None, STALE)
            for row in bulk.query(f"SELECT holder_id FROM runs_task WHERE id = %s{lock}", task_id)
        )

    def secret_of(self, run_id: int) -> str:
        started = event_log.from_row(models.Event.objects.get(run_id=run_id, sequence=1))
        assert isinstance(started, RunStarted)
        return started.origin.secret

    def admit_run(self, root_run_id: int) -> bool:
        if root_run_id not in self._live_runs:
            self._rows.flush()
            live = models.Run.objects.filter(root_run_id=root_run_id, state__in=LIVE_STATES)
            self._live_runs[root_run_id] = live.count()
        if self._live_runs[root_run_id] >= self.limits.live_runs_per_tree:
            return False
        self._live_runs[root_run_id] += 1
        return True
