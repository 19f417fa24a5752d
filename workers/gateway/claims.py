"""Claims queued tasks for this node's workers."""

from functools import cached_property

from django.db import transaction

from handrail_server.agents.config.cache import is_current
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.tools.catalogue import tighten_tool_flags
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import CallerWork, ModelWork, ToolWork
from handrail_server.runs.models import Task
from handrail_server.runs.tasks import cooldowns, pauses, queue
from handrail_server.runs.tasks.budget_gate import BudgetGate
from handrail_server.runs.tasks.queue import EvalWork, QueuedTask, Route
from handrail_server.tenants.base import clock
from handrail_server.workers.gateway import mcp_sessions
from handrail_server.workers.gateway.registry import HeldTask, WorkerRegistry

MAX_TASKS_PER_CLAIM = 64


def _claimed_row(holder_id: str, task: QueuedTask) -> bulk.Row:
    return {"id": task.id, "holder_id": holder_id, "reserved": task.reserved(is_held=holder_id != queue.STALE)}


def _is_release_stale(release: CallerWork, config: Config) -> bool:
    has_expired = release.valid_until is not None and release.valid_until <= clock.now_ms()
    is_paused = any(config.pauses.of("tool", name) for name in release.tools)
    return has_expired or is_paused or release.policies != config.policies_digest


class Claim:
    """One transaction that assigns the oldest tasks of one route to free workers."""

    def __init__(
        self, registry: WorkerRegistry, route: Route, config: Config, gate: BudgetGate, *, with_evals: bool
    ) -> None:
        self._registry, self._route, self._config, self._gate = registry, route, config, gate
        self._seen, self._with_evals = 0, with_evals
        self.has_left_evals = False
        """Whether it stopped at the calls of evals, which come after all others."""
        self.reserved: list[HeldTask] = []
        self.stale: list[QueuedTask] = []
        """Tasks that are out of date, so their runs must decide again."""
        self.paused: dict[str, int] = {}
        """By task, the pause that holds it, for tasks that were not marked yet."""
        self.may_have_left_some = True
        self.is_outdated = False
        """Whether `config` was out of date when the tasks were read. It may then lack an agent or a secret."""

    def commit(self, room: int) -> None:
        try:
            with transaction.atomic():
                self._reserve_oldest(room)
                rows = [_claimed_row(held.worker.holder_id, held.task) for held in self.reserved]
                bulk.update(Task, rows + [_claimed_row(queue.STALE, task) for task in self.stale])
                bulk.update(Task, [{"id": id, "pause_id": pause_id} for id, pause_id in self.paused.items()])
        except Exception:
            for held in self.reserved:
                self._registry.release(held)
            raise
        self.may_have_left_some = self.is_outdated or self._seen >= room or self._taken < self._seen

    @property
    def _taken(self) -> int:
        return len(self.reserved) + len(self.stale) + len(self.paused)

    def _reserve_oldest(self, room: int) -> None:
        """Skips a call that only another version of its tool accepts, or whose MCP session is on another node."""
        route, config, gate = self._route, self._config, self._gate
        unspent = gate.unspent(route, config)
        within = None if unspent is None else (unspent, config.stamp(route.name))
        while page := queue.oldest_waiting(route, MAX_TASKS_PER_CLAIM if self._seen else room, self._seen, within):
            if not is_current(config):
                self.is_outdated = True
                return
            self._seen += len(page)
            for task in self._without_paused(page) if config.pauses else page:
                if self._is_stale(task, unspent):
                    self.stale.append(task)
                elif isinstance(task.work, EvalWork) and not self._with_evals:
                    self.has_left_evals = True
                    return
                elif not gate.admits(task, config):
                    return
                elif held := mcp_sessions.reserve(self._registry, task, config):
                    self.reserved.append(held)
                    gate.count(task)
            if self._taken == self._seen or not self._registry.room_for(route, config):
                return

    def _without_paused(self, page: list[QueuedTask]) -> list[QueuedTask]:
        calls = {task.id: (task.run_id, task.route.kind, task.route.name) for task in page if task.run_id}
        found = zip(calls, pauses.pause_ids(self._config, list(calls.values())), strict=True)
        self.paused |= {id: pause_id for id, pause_id in found if pause_id}
        return [task for task in page if task.id not in self.paused]

    @cached_property
    def _has_cooldown(self) -> bool:
        return self._route.name in cooldowns.active(self._config, clock.now_ms())

    def _is_stale(self, task: QueuedTask, unspent: int | None) -> bool:
        """Whether a price, a policy, an approval or the tool has changed or expired since the task was queued, or
        its model has failed.
        """
        work, config = task.work, self._config
        if isinstance(work, ModelWork):
            if work.caller and work.caller.released and _is_release_stale(work.caller, config):
                return True
            if isinstance(work, EvalWork) and config.pauses.of("tenant"):
                return True
            if work.can_divert and self._has_cooldown:
                return True
            is_unpriced = work.reserved.cost is None and config.monthly_budget is not None
            return (
                is_unpriced or work.reserved.fits_only_smaller(unspent) or work.stamp != config.stamp(task.route.name)
            )
        if not isinstance(work, ToolWork):
            return False
        if work.for_caller or task.route.is_forgotten(config) or work.policies != config.policies_digest:
            return True
        if work.valid_until is not None and work.valid_until <= clock.now_ms():
            return True
        if self._registry.any_accepts(task, config):
            return False
        if config.argument_errors(task.route.name, work.arguments):
            return True
        # The catalogue has a laxer declaration of the tool than any connected worker. Adopt the stricter one.
        for tool in (stricter := self._registry.stricter_versions(task, config)):
            tighten_tool_flags(config, tool)
        return bool(stricter)
