"""The workers connected to this node, and the tasks that each has. The loop and several threads share it."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from handrail.wire import Join, Tool, covers_model, frame
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.schema_checks.checker import SchemaChecker
from handrail_server.runs.engine.core.effects import ToolWork
from handrail_server.runs.engine.model.transcript import View
from handrail_server.runs.tasks.queue import Pool, QueuedTask, Route

CANCEL_GRACE_SECONDS = 5


class CachedHistory(NamedTuple):
    """How much of a run's history a worker has been sent."""

    turn: int
    message_count: int
    identity: str
    view: View


class McpSessionRef(NamedTuple):
    """Which of the hosted worker's sessions an MCP call belongs to."""

    name: str
    was_used: bool
    """The conversation's history has earlier calls to that server."""


def is_mcp_call(task: QueuedTask, config: Config) -> bool:
    return task.route.kind == "tool" and task.route.name in config.mcp_tools


@dataclass(eq=False)
class ConnectedWorker:
    """One joined socket."""

    holder_id: str
    socket_id: str
    pool: Pool
    key_id: int | None
    join: Join
    push: Callable[[str | None], None]
    """Sends a frame, from any thread. None closes the socket."""
    draining: bool = False
    held: dict[str, "HeldTask"] = field(default_factory=dict)
    busy: int = 0
    busy_for: Counter[int] = field(default_factory=Counter)
    cached: OrderedDict[int, CachedHistory] = field(default_factory=OrderedDict)
    """By run. Only the dispatcher's thread uses it."""

    def __post_init__(self) -> None:
        self.is_hosted = self.pool == "hosted"
        self._tools = {tool.name: tool for tool in self.join.tools}
        self._checkers: dict[str, SchemaChecker] = {}

    def accepts(self, task: QueuedTask, config: Config) -> bool:
        """Whether its own schema takes the call. During a deploy, that need not be the one that was offered."""
        if not isinstance(task.work, ToolWork):
            return True
        if self.is_hosted:  # An MCP tool has one schema, the catalogue's.
            return config.argument_errors(task.route.name, task.work.arguments) is None
        if (tool := self._tools.get(task.route.name)) is None or not task.work.was_checked_for(tool):
            return False
        if tool.name not in self._checkers:
            self._checkers[tool.name] = SchemaChecker(tool.input_schema)
        return config.routing_checks.faults(self._checkers[tool.name], task.work.arguments) is None

    def room_for(self, route: Route) -> int:
        if self.draining or not self._serves(route):
            return 0
        slots = self.join.concurrency
        if isinstance(self.pool, int):
            return slots - self.busy
        # No tenant may take the last tenth of a worker that all of them share.
        return min(slots - self.busy, slots - max(slots // 10, slots > 1) - self.busy_for[route.tenant_id])

    def _serves(self, route: Route) -> bool:
        if self.is_hosted:
            return True
        if route.kind == "tool":
            return route.name in self._tools
        return "llm" in self.join.capabilities and covers_model(self.join.models, route.name)


@dataclass(eq=False, slots=True)
class HeldTask:
    task: QueuedTask
    worker: ConnectedWorker
    phase: Literal["reserved", "sent", "stopping", "answered"]
    """An answered task has given its slot back, and stays until its result is committed."""
    config: Config
    is_stored: bool = False
    """Its row is known to name this worker. Until then it may neither go out nor be reported as unsent."""
    sent_whole: bool = False
    """Its worker has asked for the whole history, which it can do only once."""
    abandon_at: float = 0
    mcp_session: McpSessionRef | None = None


class WorkerRegistry:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._links: dict[Pool, list[ConnectedWorker]] = {}
        self._held: dict[str, HeldTask] = {}
        self.is_closing = False
        """Then only workers that can take their tasks along to another node get new ones."""

    def workers(self) -> list[ConnectedWorker]:
        with self._lock:
            return [worker for workers in self._links.values() for worker in workers]

    def add(self, worker: ConnectedWorker, adopted: Iterable[tuple[QueuedTask, Config]]) -> list[ConnectedWorker]:
        """Returns the links that it replaces."""
        with self._lock:
            others = self._links.get(worker.pool, ())
            replaced = [other for other in others if other.join.worker_id == worker.join.worker_id]
            for other in replaced:
                self.remove(other)
            self._links.setdefault(worker.pool, []).append(worker)
            for task, config in adopted:
                self._hold(HeldTask(task, worker, "sent", config, is_stored=True))
            return replaced

    def remove(self, worker: ConnectedWorker) -> list[QueuedTask]:
        """Returns the tasks that were set aside for it and never sent."""
        with self._lock:
            if worker not in self._links.get(worker.pool, ()):
                return []
            self._links[worker.pool].remove(worker)
            unsent = self.drain(worker)
            for held in [held for held in worker.held.values() if held.is_stored]:
                self.release(held)
            return unsent

    def drain(self, worker: ConnectedWorker) -> list[QueuedTask]:
        """No task is pushed to it after this, so that it can leave safely. Returns those set aside for it."""
        with self._lock:
            worker.draining = True
            unsent = [held.task for held in worker.held.values() if held.phase == "reserved" and held.is_stored]
            for task in unsent:
                self.forget(task.id)
            return unsent

    def room_for(self, route: Route, config: Config) -> int:
        with self._lock:
            return sum(max(worker.room_for(route), 0) for worker in self._candidates(route, config))

    def any_accepts(self, task: QueuedTask, config: Config) -> bool:
        with self._lock:
            return any(worker.accepts(task, config) for worker in self._candidates(task.route, config))

    def stricter_versions(self, task: QueuedTask, config: Config) -> list[Tool]:
        """The declarations of its tool that ask for more care than the call got."""
        with self._lock:
            tools = [tool for worker in self._candidates(task.route, config) for tool in worker.join.tools]
        work = task.work
        assert isinstance(work, ToolWork)
        return [tool for tool in tools if tool.name == task.route.name and not work.was_checked_for(tool)]

    def has_links_for(self, route: Route, config: Config) -> bool:
        with self._lock:
            return bool(self._candidates(route, config))

    def reserve(self, task: QueuedTask, config: Config, *, is_claim: bool = False) -> HeldTask | None:
        """Prefers the worker that has the run's history, then the one with the most room.

        An MCP call always queues, because only a claim looks up which node has its session.
        """
        if not is_claim and is_mcp_call(task, config):
            return None
        with self._lock:
            best, best_rank = None, (False, 0)
            for worker in self._candidates(task.route, config):
                if (room := worker.room_for(task.route)) > 0 and worker.accepts(task, config):
                    rank = (task.route.kind == "model" and task.run_id in worker.cached, room)
                    best, best_rank = (worker, rank) if rank > best_rank else (best, best_rank)
            if best is None:
                return None
            self._hold(held := HeldTask(task, best, "reserved", config))
            return held

    def confirm(self, held: HeldTask) -> bool:
        """Its row has been committed. False if its worker has begun to leave meanwhile."""
        with self._lock:
            held.is_stored = True
            if held.worker.draining:
                self.release(held)
            return not held.worker.draining

    def release(self, held: HeldTask) -> None:
        """Another thread may have given its task to another worker since, and that stays as it is."""
        with self._lock:
            if self._held.get(held.task.id) is held:
                self.forget(held.task.id)

    def send(self, held: HeldTask, text: str) -> bool:
        """False if the task was dropped, or its worker left, while the frame was being built."""
        with self._lock:
            if self._held.get(held.task.id) is not held or held.phase != "reserved":
                return False
            held.phase = "sent"
            held.worker.push(text)
            return True

    def unsend(self, held: HeldTask) -> bool:
        """The worker asks for the task again. False if it is no longer wanted."""
        with self._lock:
            if wanted := held.phase == "sent":
                held.phase, held.sent_whole = "reserved", True
            return wanted

    def answered(self, held: HeldTask) -> None:
        with self._lock:
            if self._held.get(held.task.id) is held:
                self._free_slot(held)

    def forget(self, task_id: str) -> None:
        with self._lock:
            if held := self._held.pop(task_id, None):
                del held.worker.held[task_id]
                self._free_slot(held)

    def stop(self, graces: Mapping[str, float | None]) -> None:
        """These tasks' rows are gone. A worker that is still at one is told, and keeps the slot until it stops."""
        with self._lock:
            for held in filter(None, map(self._held.get, graces)):
                if held.phase == "sent":
                    grace = graces[held.task.id]
                    held.phase = "stopping"
                    held.abandon_at = time.monotonic() + (CANCEL_GRACE_SECONDS if grace is None else grace)
                    held.worker.push(frame("cancel", {"task_id": held.task.id}))
                elif held.phase != "stopping":
                    self.forget(held.task.id)

    def sent(self) -> list[HeldTask]:
        with self._lock:
            return [held for held in self._held.values() if held.phase == "sent"]

    def abandon_overdue(self) -> list[HeldTask]:
        with self._lock:
            now = time.monotonic()
            overdue = [held for held in self._held.values() if held.phase == "stopping" and held.abandon_at <= now]
            for held in overdue:
                self.forget(held.task.id)
            return overdue

    def unknown_to(self, worker: ConnectedWorker, task_ids: set[str]) -> set[str]:
        """Those that it was never sent. Nothing is known of a link that has left."""
        with self._lock:
            return task_ids - worker.held.keys() if worker in self._links.get(worker.pool, ()) else set()

    def _candidates(self, route: Route, config: Config) -> list[ConnectedWorker]:
        if config.suspended:
            return []
        workers = [worker for pool in route.pools(config) for worker in self._links.get(pool, ())]
        return (
            [worker for worker in workers if worker.join.instance_id and not worker.is_hosted]
            if self.is_closing
            else workers
        )

    def _hold(self, held: HeldTask) -> None:
        task, worker = held.task, held.worker
        if task.id in self._held:
            self.forget(task.id)
        self._held[task.id] = worker.held[task.id] = held
        worker.busy += 1
        worker.busy_for[task.route.tenant_id] += 1

    @staticmethod
    def _free_slot(held: HeldTask) -> None:
        if held.phase != "answered":
            held.phase = "answered"
            held.worker.busy -= 1
            held.worker.busy_for[held.task.route.tenant_id] -= 1
