"""Taking one route's oldest queued tasks for this node's workers."""

from django.db import transaction

from handrail_server.agents.config.cache import is_current
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.tools.catalogue import tighten_tool_flags
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import ModelWork, ToolWork
from handrail_server.runs.models import Task
from handrail_server.runs.tasks import queue
from handrail_server.runs.tasks.budget_gate import BudgetGate
from handrail_server.runs.tasks.queue import QueuedTask, Route
from handrail_server.tenants.base import clock
from handrail_server.workers.gateway import mcp_sessions
from handrail_server.workers.gateway.registry import HeldTask, WorkerRegistry

MAX_TASKS_PER_CLAIM = 64


def _held_by(holder_id: str, task: QueuedTask) -> bulk.Row:
    return {"id": task.id, "holder_id": holder_id, "reserved": task.reserved(is_held=holder_id != queue.STALE)}


class Claim:
    def __init__(self, registry: WorkerRegistry, route: Route, config: Config, gate: BudgetGate) -> None:
        self._roster, self._route, self._config, self._gate = registry, route, config, gate
        self._seen = 0
        self.reserved: list[HeldTask] = []
        self.stale: list[QueuedTask] = []
        """Their runs must decide again."""
        self.may_have_left_some = True
        self.is_outdated = False
        """The configuration changed before tasks were read, so they may be of an agent or a secret that it lacks."""

    def commit(self, room: int) -> None:
        try:
            with transaction.atomic():
                self._place_oldest(room)
                rows = [_held_by(held.worker.holder_id, held.task) for held in self.reserved]
                bulk.update(Task, rows + [_held_by(queue.STALE, task) for task in self.stale])
        except Exception:
            for held in self.reserved:
                self._roster.release(held)
            raise
        self.may_have_left_some = self.is_outdated or self._seen >= room or len(rows) + len(self.stale) < self._seen

    def _place_oldest(self, room: int) -> None:
        """Passes over calls that only another version of their tool accepts, or whose session another node has."""
        route, config, gate = self._route, self._config, self._gate
        unspent = gate.unspent(route, config)
        within = None if unspent is None else (unspent, config.stamp(route.name))
        while page := queue.oldest_waiting(route, MAX_TASKS_PER_CLAIM if self._seen else room, self._seen, within):
            if not is_current(config):
                self.is_outdated = True
                return
            self._seen += len(page)
            for task in page:
                if self._is_stale(task, unspent):
                    self.stale.append(task)
                elif not gate.admits(task, config):
                    return
                elif held := mcp_sessions.reserve(self._roster, task, config):
                    self.reserved.append(held)
                    gate.count(task)
            if len(self.reserved) + len(self.stale) == self._seen or not self._roster.room_for(route, config):
                return

    def _is_stale(self, task: QueuedTask, unspent: int | None) -> bool:
        """Whether what let it queue no longer holds, so that its run must decide again."""
        work, config = task.work, self._config
        if isinstance(work, ModelWork):
            is_refused = work.reserved.cost is None and config.monthly_budget is not None
            return is_refused or work.reserved.fits_only_smaller(unspent) or work.stamp != config.stamp(task.route.name)
        if not isinstance(work, ToolWork):
            return False
        if task.route.is_forgotten(config) or work.policies != config.policies_digest:
            return True
        if work.valid_until is not None and work.valid_until <= clock.now_ms():
            return True
        if self._roster.any_accepts(task, config):
            return False
        if config.argument_errors(task.route.name, work.arguments):
            return True
        # The worker whose laxer declaration the catalogue has is gone, so the stricter one holds from now on.
        for tool in (stricter := self._roster.stricter_versions(task, config)):
            tighten_tool_flags(config, tool)
        return bool(stricter)
