"""What a model call must pass to go out: its tenant's monthly budget, and its model's `max_concurrency`.

A task that a worker holds is its own reservation. The transaction that deletes it also charges for it, so no crash can
leak a reservation or lose a charge.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import ModelWork
from handrail_server.runs.tasks.queue import STALE, QueuedTask, Route
from handrail_server.tenants.base.clock import to_datetime

_LOCK_SPACE = 1
"""Of PostgreSQL's advisory locks that have two keys."""
_LOCK = (
    "SELECT pg_try_advisory_xact_lock(%s::int, %s::int), set_config('idle_in_transaction_session_timeout', '2s', true)"
)
"""All of the tenant's calls wait for it, so a node that freezes with it loses it sooner than its other locks."""


@dataclass
class _Totals:
    spent: int
    reserved: int
    out: Counter[str]


class BudgetGate:
    """For one transaction. `before_reading` has that write its charges and delete its tasks."""

    def __init__(self, now_ms: Callable[[], int], before_reading: Callable[[], None] = lambda: None) -> None:
        self._now, self._before_reading = now_ms, before_reading
        self._books: dict[int, _Totals | None] = {}

    def awaits_limits(self, route: Route, config: Config) -> bool:
        """Whether the model's endpoint has yet to be asked for them."""
        entry = config.models.get(route.name) if route.kind == "model" else None
        return entry is not None and entry.ask_limits_at is not None and entry.ask_limits_at <= self._now()

    def unspent(self, route: Route, config: Config) -> int | None:
        """A call that reserves more must wait for a larger budget, or for the next month."""
        if route.kind != "model" or config.monthly_budget is None or (books := self._open(config)) is None:
            return None
        return max(config.monthly_budget - books.spent, 0)

    def admits(self, task: QueuedTask, config: Config) -> bool:
        if self.awaits_limits(task.route, config):
            return False
        if not isinstance(task.work, ModelWork):
            return True
        budget, entry, cost = config.monthly_budget, config.models.get(task.route.name), task.work.reserved.cost
        most = entry.max_concurrency if entry else None
        if most is None and (budget is None or cost == 0):
            return True
        if (books := self._open(config)) is None or (most is not None and books.out[task.route.name] >= most):
            return False
        return budget is None or cost == 0 or (cost is not None and books.spent + books.reserved + cost <= budget)

    def count(self, task: QueuedTask) -> None:
        """It was admitted, and has a worker."""
        if isinstance(task.work, ModelWork) and (books := self._books.get(task.route.tenant_id)):
            books.reserved += task.work.reserved.cost or 0
            books.out[task.route.name] += 1

    def _open(self, config: Config) -> _Totals | None:
        """None while another transaction has them. The call then queues, so that no node waits for another."""
        tenant_id = config.tenant_id
        if tenant_id not in self._books:
            self._before_reading()
            won = not bulk.on_postgres() or bulk.query(_LOCK, _LOCK_SPACE, tenant_id % 2**31)[0][0]
            self._books[tenant_id] = self._read(tenant_id) if won else None
        return self._books[tenant_id]

    def _read(self, tenant_id: int) -> _Totals:
        # One statement, so that a call which another node settles meanwhile counts exactly once.
        rows = bulk.query(
            "SELECT name, count(*), sum(reserved) FROM runs_task "
            "WHERE holder_id IS NOT NULL AND holder_id <> %s AND tenant_id = %s AND kind = 'model' GROUP BY name "
            "UNION ALL SELECT NULL, 0, coalesce(sum(cost), 0) FROM runs_usage WHERE tenant_id = %s AND day >= %s",
            STALE,
            tenant_id,
            tenant_id,
            to_datetime(self._now()).date().replace(day=1).isoformat(),
        )
        spent = next(int(total) for name, _, total in rows if name is None)
        out = Counter({name: count for name, count, _ in rows if name is not None})
        return _Totals(spent, sum(int(total) for name, _, total in rows if name is not None), out)
