"""The workers connected to this node, and the tasks that each has. The loop and several threads share it."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from handrail.wire import Join, Tool, covers_model, frame
from handrail_server.agents.config import Config
from handrail_server.agents.schemas import SchemaChecker
from handrail_server.runs.engine.effects import ToolWork
from handrail_server.runs.engine.view import View
from handrail_server.runs.tasks.queue import Pool, QueuedTask, Route

CANCEL_GRACE_SECONDS = 5


class Cached(NamedTuple):
    """How much of a run's history a worker has been sent."""

    turn: int
    message_count: int
    identity: str
    view: View


class SessionRef(NamedTuple):
    """Which of the hosted worker's sessions an MCP call belongs to."""

    name: str
    was_used: bool
    """The conversation's history has earlier calls to that server."""


def is_mcp_call(task: QueuedTask, config: Config) -> bool:
    return task.route.kind == "tool" and task.route.name in config.mcp_tools


@dataclass(eq=False)
class Link:
    """One joined socket."""

    holder_id: str
    socket_id: str
    pool: Pool
    key_id: int | None
    join: Join
    push: Callable[[str | None], None]
    """Sends a frame, from any thread. None closes the socket."""
    draining: bool = False
    held: dict[str, "Held"] = field(default_factory=dict)
    busy: int = 0
    busy_for: Counter[int] = field(default_factory=Counter)
    cached: OrderedDict[int, Cached] = field(default_factory=OrderedDict)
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
            return config.faults_in_call(task.route.name, task.work.arguments) is None
        if (tool := self._tools.get(task.route.name)) is None or not task.work.was_judged_for(tool):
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
class Held:
    task: QueuedTask
    link: Link
    phase: Literal["reserved", "sent", "stopping", "answered"]
    """An answered task has given its slot back, and stays until its result is committed."""
    config: Config
    is_stored: bool = False
    """Its row is known to name this worker. Until then it may neither go out nor be reported as unsent."""
    sent_whole: bool = False
    """Its worker has asked for the whole history, which it can do only once."""
    abandon_at: float = 0
    mcp_session: SessionRef | None = None


class Roster:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._links: dict[Pool, list[Link]] = {}
        self._held: dict[str, Held] = {}
        self.is_closing = False
        """Then only workers that can take their tasks along to another node get new ones."""

    def links(self) -> list[Link]:
        with self._lock:
            return [link for links in self._links.values() for link in links]

    def add(self, link: Link, adopted: Iterable[tuple[QueuedTask, Config]]) -> list[Link]:
        """Returns the links that it replaces."""
        with self._lock:
            others = self._links.get(link.pool, ())
            replaced = [other for other in others if other.join.worker_id == link.join.worker_id]
            for other in replaced:
                self.remove(other)
            self._links.setdefault(link.pool, []).append(link)
            for task, config in adopted:
                self._hold(Held(task, link, "sent", config, is_stored=True))
            return replaced

    def remove(self, link: Link) -> list[QueuedTask]:
        """Returns the tasks that were set aside for it and never sent."""
        with self._lock:
            if link not in self._links.get(link.pool, ()):
                return []
            self._links[link.pool].remove(link)
            unsent = self.drain(link)
            for held in [held for held in link.held.values() if held.is_stored]:
                self.release(held)
            return unsent

    def drain(self, link: Link) -> list[QueuedTask]:
        """No task is pushed to it after this, so that it can leave safely. Returns those set aside for it."""
        with self._lock:
            link.draining = True
            unsent = [held.task for held in link.held.values() if held.phase == "reserved" and held.is_stored]
            for task in unsent:
                self.forget(task.id)
            return unsent

    def room_for(self, route: Route, config: Config) -> int:
        with self._lock:
            return sum(max(link.room_for(route), 0) for link in self._candidates(route, config))

    def any_accepts(self, task: QueuedTask, config: Config) -> bool:
        with self._lock:
            return any(link.accepts(task, config) for link in self._candidates(task.route, config))

    def stricter_versions(self, task: QueuedTask, config: Config) -> list[Tool]:
        """The declarations of its tool that ask for more care than the call got."""
        with self._lock:
            tools = [tool for link in self._candidates(task.route, config) for tool in link.join.tools]
        work = task.work
        assert isinstance(work, ToolWork)
        return [tool for tool in tools if tool.name == task.route.name and not work.was_judged_for(tool)]

    def has_links_for(self, route: Route, config: Config) -> bool:
        with self._lock:
            return bool(self._candidates(route, config))

    def reserve(self, task: QueuedTask, config: Config, *, is_claim: bool = False) -> Held | None:
        """Prefers the worker that has the run's history, then the one with the most room.

        An MCP call always queues, because only a claim looks up which node has its session.
        """
        if not is_claim and is_mcp_call(task, config):
            return None
        with self._lock:
            best, best_rank = None, (False, 0)
            for link in self._candidates(task.route, config):
                if (room := link.room_for(task.route)) > 0 and link.accepts(task, config):
                    rank = (task.route.kind == "model" and task.run_id in link.cached, room)
                    best, best_rank = (link, rank) if rank > best_rank else (best, best_rank)
            if best is None:
                return None
            self._hold(held := Held(task, best, "reserved", config))
            return held

    def confirm(self, held: Held) -> bool:
        """Its row has been committed. False if its worker has begun to leave meanwhile."""
        with self._lock:
            held.is_stored = True
            if held.link.draining:
                self.release(held)
            return not held.link.draining

    def release(self, held: Held) -> None:
        """Another thread may have given its task to another worker since, and that stays as it is."""
        with self._lock:
            if self._held.get(held.task.id) is held:
                self.forget(held.task.id)

    def send(self, held: Held, text: str) -> bool:
        """False if the task was dropped, or its worker left, while the frame was being built."""
        with self._lock:
            if self._held.get(held.task.id) is not held or held.phase != "reserved":
                return False
            held.phase = "sent"
            held.link.push(text)
            return True

    def unsend(self, held: Held) -> bool:
        """The worker asks for the task again. False if it is no longer wanted."""
        with self._lock:
            if wanted := held.phase == "sent":
                held.phase, held.sent_whole = "reserved", True
            return wanted

    def answered(self, held: Held) -> None:
        with self._lock:
            if self._held.get(held.task.id) is held:
                self._free_slot(held)

    def forget(self, task_id: str) -> None:
        with self._lock:
            if held := self._held.pop(task_id, None):
                del held.link.held[task_id]
                self._free_slot(held)

    def stop(self, graces: Mapping[str, float | None]) -> None:
        """These tasks' rows are gone. A worker that is still at one is told, and keeps the slot until it stops."""
        with self._lock:
            for held in filter(None, map(self._held.get, graces)):
                if held.phase == "sent":
                    grace = graces[held.task.id]
                    held.phase = "stopping"
                    held.abandon_at = time.monotonic() + (CANCEL_GRACE_SECONDS if grace is None else grace)
                    held.link.push(frame("cancel", {"task_id": held.task.id}))
                elif held.phase != "stopping":
                    self.forget(held.task.id)

    def sent(self) -> list[Held]:
        with self._lock:
            return [held for held in self._held.values() if held.phase == "sent"]

    def abandon_overdue(self) -> list[Held]:
        with self._lock:
            now = time.monotonic()
            overdue = [held for held in self._held.values() if held.phase == "stopping" and held.abandon_at <= now]
            for held in overdue:
                self.forget(held.task.id)
            return overdue

    def unknown_to(self, link: Link, task_ids: set[str]) -> set[str]:
        """Those that it was never sent. Nothing is known of a link that has left."""
        with self._lock:
            return task_ids - link.held.keys() if link in self._links.get(link.pool, ()) else set()

    def _candidates(self, route: Route, config: Config) -> list[Link]:
        if config.suspended:
            return []
        links = [link for pool in route.pools(config) for link in self._links.get(pool, ())]
        return [link for link in links if link.join.instance_id and not link.is_hosted] if self.is_closing else links

    def _hold(self, held: Held) -> None:
        task, link = held.task, held.link
        if task.id in self._held:
            self.forget(task.id)
        self._held[task.id] = link.held[task.id] = held
        link.busy += 1
        link.busy_for[task.route.tenant_id] += 1

    @staticmethod
    def _free_slot(held: Held) -> None:
        if held.phase != "answered":
            held.phase = "answered"
            held.link.busy -= 1
            held.link.busy_for[held.task.route.tenant_id] -= 1
