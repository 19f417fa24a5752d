"""Checks a model call against its tenant's monthly budget and its model's `max_concurrency`, before it is sent.

The row of a task that a worker holds is the reservation for that call. The transaction that deletes the row also adds
the charge, so a crash can neither leak a reservation nor lose a charge.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import ModelWork
from handrail_server.runs.queries.usage import SPENT_SQL, month_start
from handrail_server.runs.tasks.queue import STALE, QueuedTask, Route


@dataclass
class _Totals:
    """A tenant's figures for this month, in nanodollars."""

    spent: int
    reserved: int
    in_flight: Counter[str]
    """By model, the number of calls that workers hold."""


class BudgetGate:
    """Admits the model calls of one transaction.

    `before_reading` is called before the totals are read. It must write the transaction's charges and delete its ended
    tasks.
    """

    def __init__(self, now_ms: Callable[[], int], before_reading: Callable[[], None] = lambda: None) -> None:
        self._now, self._before_reading = now_ms, before_reading
        self._totals: dict[int, _Totals | None] = {}
        self.was_short_of_money = False
        """Whether a call was refused because the budget has no room for it."""

    def awaits_limits(self, route: Route, config: Config) -> bool:
        """Whether the model's endpoint must be asked for its token limits before any call is sent."""
        entry = config.models.get(route.name) if route.kind == "model" else None
        return entry is not None and entry.ask_limits_at is not None and entry.ask_limits_at <= self._now()

    def unspent(self, route: Route, config: Config) -> int | None:
        """What is left of the budget, ignoring reservations. None if no budget applies, or another node has the lock.

        A call that needs more than this must wait for a larger budget, or for the next month.
        """
        if route.kind != "model" or config.monthly_budget is None or (totals := self._lock_and_read(config)) is None:
            return None
        return max(config.monthly_budget - totals.spent, 0)

    def admits(self, task: QueuedTask, config: Config) -> bool:
        """Whether the task may go to a worker now. If it then gets one, call `count`."""
        if self.awaits_limits(task.route, config):
            return False
        if not isinstance(task.work, ModelWork):
            return True
        budget, entry, cost = config.monthly_budget, config.models.get(task.route.name), task.work.reserved.cost
        max_calls = entry.max_concurrency if entry else None
        if max_calls is None and (budget is None or cost == 0):
            return True
        if (totals := self._lock_and_read(config)) is None:
            return False
        if max_calls is not None and totals.in_flight[task.route.name] >= max_calls:
            return False
        if budget is None or cost == 0 or (cost is not None and totals.spent + totals.reserved + cost <= budget):
            return True
        self.was_short_of_money = True
        return False

    def count(self, task: QueuedTask) -> None:
        """Adds an admitted task to the totals."""
        if isinstance(task.work, ModelWork) and (totals := self._totals.get(task.route.tenant_id)):
            totals.reserved += task.work.reserved.cost or 0
            totals.in_flight[task.route.name] += 1

    def _lock_and_read(self, config: Config) -> _Totals | None:
        """None if another transaction has the lock. The call then queues, so no node waits for another."""
        tenant_id = config.tenant_id
        if tenant_id not in self._totals:
            self._before_reading()
            has_lock = bulk.try_to_lock_tenant("budget", tenant_id)
            self._totals[tenant_id] = self._read(tenant_id) if has_lock else None
        return self._totals[tenant_id]

    def _read(self, tenant_id: int) -> _Totals:
        # One statement, so a call that another node finishes meanwhile counts once: as reserved, or as spent.
        rows = bulk.query(
            "SELECT name, count(*), sum(reserved) FROM runs_task "
            "WHERE holder_id IS NOT NULL AND holder_id <> %s AND tenant_id = %s AND kind = 'model' GROUP BY name "
            f"UNION ALL SELECT NULL, 0, ({SPENT_SQL})",
            STALE,
            tenant_id,
            tenant_id,
            month_start(self._now()).isoformat(),
        )
        spent = next(int(total) for name, _, total in rows if name is None)
        in_flight = Counter({name: count for name, count, _ in rows if name is not None})
        return _Totals(spent, sum(int(total) for name, _, total in rows if name is not None), in_flight)
