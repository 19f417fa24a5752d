"""The workers that are connected to this node, and the tasks that each one holds.

This is the node's view in memory. `runs.tasks.leases` has the database's view, which all nodes share.
"""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from handrail.wire import FileRef, Join, Tool, covers_model, frame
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
    """Whether the conversation's history has earlier calls to that server."""


def is_mcp_call(task: QueuedTask, config: Config) -> bool:
    return task.route.kind == "tool" and task.route.name in config.mcp_tools


@dataclass(eq=False)
class ConnectedWorker:
    """A worker that has joined on one socket."""

    holder_id: str
    socket_id: str
    pool: Pool
    key_id: int | None
    join: Join
    push: Callable[[str | None], None]
    """Sends a frame. Any thread may call it. None closes the socket."""
    draining: bool = False
    held: dict[str, "HeldTask"] = field(default_factory=dict)
    unacknowledged: set[str] = field(default_factory=set)
    """The tasks whose results are being stored, by id. They leave `held` just before the worker gets its replies."""
    busy: int = 0
    """How many slots are in use."""
    busy_for: Counter[int] = field(default_factory=Counter)
    """The slots in use, by tenant."""
    cached: OrderedDict[int, CachedHistory] = field(default_factory=OrderedDict)
    """By run, least recently used first. Only the dispatcher's thread uses it."""

    def __post_init__(self) -> None:
        self.is_hosted = self.pool == "hosted"
        self._tools = {tool.name: tool for tool in self.join.tools}
        self._checkers: dict[str, SchemaChecker] = {}

    def accepts(self, task: QueuedTask, config: Config) -> bool:
        """Whether this worker's version of the tool accepts the call. Workers can differ during a deploy."""
        if not isinstance(task.work, ToolWork):
            return True
        if self.is_hosted:  # The hosted worker declares no tools, so the catalogue's schema applies.
            return config.argument_errors(task.route.name, task.work.arguments) is None
        if (tool := self._tools.get(task.route.name)) is None or not task.work.was_checked_for(tool):
            return False
        if tool.name not in self._checkers:
            self._checkers[tool.name] = SchemaChecker(tool.input_schema)
        return config.routing_checks.faults(self._checkers[tool.name], task.work.arguments) is None

    def room_for(self, route: Route) -> int:
        """How many more tasks of the route the worker can take. The result can be negative."""
        if self.draining or not self._serves(route):
            return 0
        slots = self.join.concurrency
        if isinstance(self.pool, int):
            return slots - self.busy
        # If all tenants share the worker, one tenant may not take the last tenth of its slots.
        return min(slots - self.busy, slots - max(slots // 10, slots > 1) - self.busy_for[route.tenant_id])

    def _serves(self, route: Route) -> bool:
        if self.is_hosted:
            return True
        if route.kind == "tool":
            return route.name in self._tools
        return "llm" in self.join.capabilities and covers_model(self.join.models, route.name)


@dataclass(eq=False, slots=True)
class HeldTask:
    """A task that is assigned to a worker."""

    task: QueuedTask
    worker: ConnectedWorker
    phase: Literal["reserved", "sent", "stopping", "answered"]
    """`stopping`: the worker was told to cancel. `answered`: the slot is free, but the result is not committed yet."""
    config: Config
    is_stored: bool = False
    """Whether the row that names this worker is committed. Until then, the task is not sent or reported as unsent."""
    sent_whole: bool = False
    """Whether the worker has asked for the whole history. It may ask only once."""
    abandon_at: float = 0
    """When to stop waiting for a `stopping` task, on the monotonic clock."""
    mcp_session: McpSessionRef | None = None
    unread_files: tuple[FileRef, ...] = ()
    """The files that the model call's request had to leave out."""
    built_at: float | None = None
    """For an eval's task, when its frame was built, on the monotonic clock."""


class WorkerRegistry:
    """All methods are thread-safe: the event loop, the writer, the dispatcher and the lease keeper all call them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._workers: dict[Pool, list[ConnectedWorker]] = {}
        self._held: dict[str, HeldTask] = {}
        self.is_closing = False
        """Set when the node is stopping. New tasks then go only to workers that can carry them to another node."""

    def workers(self) -> list[ConnectedWorker]:
        with self._lock:
            return [worker for workers in self._workers.values() for worker in workers]

    def add(self, worker: ConnectedWorker, adopted: Iterable[tuple[QueuedTask, Config]]) -> list[ConnectedWorker]:
        """Adds a worker with the tasks that it already has. Returns the workers with the same id, which it replaces."""
        with self._lock:
            others = self._workers.get(worker.pool, ())
            replaced = [other for other in others if other.join.worker_id == worker.join.worker_id]
            for other in replaced:
                self.remove(other)
            self._workers.setdefault(worker.pool, []).append(worker)
            for task, config in adopted:
                self._hold(HeldTask(task, worker, "sent", config, is_stored=True))
            return replaced

    def remove(self, worker: ConnectedWorker) -> list[QueuedTask]:
        """Returns the tasks that were reserved for the worker and never sent."""
        with self._lock:
            if worker not in self._workers.get(worker.pool, ()):
                return []
            self._workers[worker.pool].remove(worker)
            unsent = self.drain(worker)
            for held in [held for held in worker.held.values() if held.is_stored]:
                self.release(held)
            return unsent

    def drain(self, worker: ConnectedWorker) -> list[QueuedTask]:
        """Stops sending tasks to a worker that wants to leave. Returns the tasks reserved for it and not sent."""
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
        """The connected workers' declarations of the task's tool that are stricter than the one policy checked."""
        with self._lock:
            tools = [tool for worker in self._candidates(task.route, config) for tool in worker.join.tools]
        work = task.work
        assert isinstance(work, ToolWork)
        return [tool for tool in tools if tool.name == task.route.name and not work.was_checked_for(tool)]

    def has_workers_for(self, route: Route, config: Config) -> bool:
        with self._lock:
            return bool(self._candidates(route, config))

    def reserve(self, task: QueuedTask, config: Config, *, is_claim: bool = False) -> HeldTask | None:
        """Reserves a slot. It prefers the worker that has the run's history, and then the one with the most room.

        An MCP call gets a slot only in a claim, because only a claim looks up which node has its session.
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
        """Records that the task's row is committed. Returns False if its worker has begun to leave meanwhile."""
        with self._lock:
            held.is_stored = True
            if held.worker.draining:
                self.release(held)
            return not held.worker.draining

    def release(self, held: HeldTask) -> None:
        """Undoes this assignment. If another thread has since given the task to another worker, nothing changes."""
        with self._lock:
            if self._held.get(held.task.id) is held:
                self.forget(held.task.id)

    def send(self, held: HeldTask, text: str) -> bool:
        """Sends the task's frame. False if the task was dropped, or its worker left, since it was reserved."""
        with self._lock:
            if self._held.get(held.task.id) is not held or held.phase != "reserved":
                return False
            held.phase = "sent"
            held.worker.push(text)
            return True

    def withdraw(self, held: HeldTask) -> bool:
        """Takes back a task in place of sending it. False if it has been dropped, answered or moved."""
        with self._lock:
            if is_unsent := self._held.get(held.task.id) is held and held.phase == "reserved":
                self.forget(held.task.id)
            return is_unsent

    def unsend(self, held: HeldTask) -> bool:
        """Marks a task as not sent, because its worker has asked for it again. False if the task was dropped."""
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
        """Ends tasks whose rows are deleted. A worker that is running one is told to cancel it.

        The slot stays in use until the worker stops, or its grace has passed. `graces` has the seconds for each task
        id, or None for the default.
        """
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
        """Forgets and returns the cancelled tasks whose workers have not stopped within the grace."""
        with self._lock:
            now = time.monotonic()
            overdue = [held for held in self._held.values() if held.phase == "stopping" and held.abandon_at <= now]
            for held in overdue:
                self.forget(held.task.id)
            return overdue

    def unknown_to(self, worker: ConnectedWorker, task_ids: set[str]) -> set[str]:
        """Which of these tasks the worker was never sent. Empty if it has left, because its record is then gone."""
        with self._lock:
            return task_ids - worker.held.keys() if worker in self._workers.get(worker.pool, ()) else set()

    def _candidates(self, route: Route, config: Config) -> list[ConnectedWorker]:
        if config.suspended:
            return []
        workers = [worker for pool in route.pools(config) for worker in self._workers.get(pool, ())]
        if self.is_closing:
            return [worker for worker in workers if worker.join.instance_id and not worker.is_hosted]
        return workers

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
