"""Sends tasks to this node's workers, and passes their results to the writer.

A task reaches a worker in one of two ways. Usually the writer reserves a slot while it commits the task, and the task
is sent right after the commit. If no slot is free, the task queues in the database, and the dispatcher of any node
claims it later.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from django.db import Error

from handrail.wire import Failure, Result
from handrail_server.agents.config.cache import VERSIONS_SQL, cached_config, config_at, current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.integrations.notifications.sender import RecordAttempt
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread, log_and_continue
from handrail_server.runs.database_errors import is_temporary
from handrail_server.runs.engine.core.effects import ToolWork
from handrail_server.runs.engine.core.events import LossCause
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.inputs import TaskEnded, TaskMissing
from handrail_server.runs.evals.attempts import RecordEvalAttempt
from handrail_server.runs.model_requests import model_identity
from handrail_server.runs.tasks import endpoint_limits, pauses, queue
from handrail_server.runs.tasks.budget_gate import BudgetGate
from handrail_server.runs.tasks.probes import RecordProbe
from handrail_server.runs.tasks.queue import DeliveryWork, EvalWork, LimitsWork, QueuedTask, Route
from handrail_server.runs.writer.backlog import Callback, Job, Outcome
from handrail_server.runs.writer.commands import Command, Deliver, internal_fault
from handrail_server.runs.writer.observers import Observer
from handrail_server.runs.writer.writer import Writer
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.errors import RequestError
from handrail_server.workers.gateway.claims import MAX_TASKS_PER_CLAIM, Claim
from handrail_server.workers.gateway.pause_fence import PauseFence
from handrail_server.workers.gateway.registry import HeldTask, WorkerRegistry
from handrail_server.workers.gateway.task_frames import frames_for

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_SESSION = {**bulk.PREPARED_SETTINGS, "idle_in_transaction_session_timeout": "2s"}
"""If the node freezes in the middle of a claim, the timeout releases those tasks to other nodes."""


@dataclass
class _Leftovers:
    """What one round of claims for runs has left in the queue."""

    evals: list[tuple[Route, int]] = field(default_factory=list)
    """The routes whose next task is an eval's, each with its count of arrivals."""
    short_of_money: set[int] = field(default_factory=set)
    """The tenants in which a run's call waits until others give back what they have reserved."""


class Dispatcher(BackgroundThread):
    """The thread that sends and claims tasks. It also implements `runs.tasks.queue.Dispatcher` for the writer."""

    def __init__(self, observers: Sequence[Observer] = ()) -> None:
        super().__init__("dispatcher", self._dispatch, _SESSION)
        self.registry = WorkerRegistry()
        self.writer = Writer(self, observers)
        self._lock = threading.Lock()
        self._reserved: dict[str, HeldTask] = {}
        """The slots that the writer's current batch has reserved, by task id."""
        self._to_send: list[HeldTask] = []
        self._queued: dict[Route, int] = {}
        """The routes that may have queued tasks, in the order of their turns. The value counts arrivals, so that a
        claim can tell whether a task arrived while it ran.
        """
        self._poll_at = 0.0
        self._fence = PauseFence()

    def reserve(self, task: QueuedTask, config: Config) -> str | None:
        if task.route in self._queued:  # A new task must not overtake those that are waiting.
            return None
        if isinstance(task.work, ToolWork) and task.work.for_caller:
            return None
        if (held := self.registry.reserve(task, config)) is None:
            return None
        self._reserved[task.id] = held
        return held.worker.holder_id

    def after_commit(self, tasks: Collection[QueuedTask], dropped: Mapping[str, float | None]) -> None:
        self.registry.stop(dropped)
        reserved, self._reserved = self._reserved, {}
        self._confirm(reserved.values())
        with self._lock:
            waiting = [task.route for task in tasks if task.id not in reserved and not task.pause_id]
            newly_queued = {route.tenant_id for route in waiting if self._note_waiting(route)}
        if tasks or (dropped and self._queued):  # A call that has ended frees budget for a queued one.
            self.wake()
        for tenant_id in newly_queued:
            pubsub.publish(pubsub.Changed(tenant_id, frozenset({"tasks"})))

    def after_rollback(self) -> None:
        while self._reserved:
            self.registry.release(self._reserved.popitem()[1])

    def on_message(self, message: pubsub.Message) -> None:
        if isinstance(message, pubsub.Changed) and not message.topics.isdisjoint(("tasks", "config")):
            if "config" in message.topics:
                self._fence.expire()
            self.poll_now()

    def poll_now(self) -> None:
        self._poll_at = 0
        self.wake()

    def send_whole(self, held: HeldTask) -> bool:
        """Sends a task again with the whole history, which its worker no longer has. False if the task was dropped."""
        if wanted := self.registry.unsend(held):
            with self._lock:
                self._to_send.append(held)
            self.wake()
        return wanted

    def deliver(self, held: HeldTask, result: Result, size: int = 0, callback: Callback | None = None) -> None:
        """Frees the task's slot, and has the writer commit its result."""
        task = held.task
        self.registry.answered(held)
        if self._queued:
            self.wake()
        command: Command
        if task.conversation and (task_id := TaskId.parse(task.id)):
            served_by = model_identity(task.route.name, held.config) if task_id.is_model_call else None
            command = Deliver(
                task.conversation, TaskEnded(task_id, result, served_by, unread_files=held.unread_files), size
            )
        elif isinstance(task.work, EvalWork):
            ms = None if held.built_at is None else round((time.monotonic() - held.built_at) * 1000)
            command = RecordEvalAttempt(task, result, ms, size)
        else:
            command = _command_for_runless(task, result)

        def stored(outcome: Outcome) -> None:
            # If the result couldn't be stored, keep the task. Otherwise it would look unsent, and would run again.
            if not isinstance(outcome, Exception) or isinstance(outcome, RequestError):
                self.registry.forget(task.id)
            if callback:
                callback(outcome)
            held.worker.unacknowledged.discard(task.id)

        held.worker.unacknowledged.add(task.id)
        self.writer.add(Job(command, stored))

    def report_missing(self, task: QueuedTask, cause: LossCause) -> None:
        """Tells a task's run that no result will come. The engine decides whether to try the call again."""
        if task.conversation and (task_id := TaskId.parse(task.id)):
            self.writer.submit(Deliver(task.conversation, TaskMissing(task_id, cause)))
        elif isinstance(task.work, EvalWork):
            self.writer.submit(RecordEvalAttempt(task, cause))
        else:
            self.writer.submit(_command_for_runless(task, Failure("The hosted worker was lost.")))

    def _confirm(self, reserved: Iterable[HeldTask]) -> None:
        """Queues tasks for sending, now that their rows are committed."""
        for held in reserved:
            if self.registry.confirm(held):
                with self._lock:
                    self._to_send.append(held)
            else:
                self.report_missing(held.task, "unsent")

    def _note_waiting(self, route: Route) -> bool:
        """Returns True if the route was not known to have queued tasks. Call it with the lock held."""
        self._queued[route] = arrivals = self._queued.get(route, 0) + 1
        return arrivals == 1

    def _dispatch(self) -> float:
        self._send_pending()
        if time.monotonic() >= self._poll_at:
            self._poll_at = time.monotonic() + _POLL_SECONDS
            self._poll()
        with self._lock:
            queued = list(self._queued.items())
        claimed, leftovers = False, _Leftovers()
        for route, arrivals in queued:
            with log_and_continue(f"claim tasks of tenant {route.tenant_id}"):
                claimed |= self._claim(route, arrivals, leftovers)
        # Routes share workers and a budget, so evals get only what the runs of all routes have left.
        for route, arrivals in leftovers.evals:
            if route.tenant_id not in leftovers.short_of_money:
                with log_and_continue(f"claim the eval calls of tenant {route.tenant_id}"):
                    claimed |= self._claim(route, arrivals, None)
        return 0 if claimed else max(self._poll_at - time.monotonic(), 0)

    def _poll(self) -> None:
        self._fence.refresh()
        waiting = queue.waiting_routes()
        marks: defaultdict[int, set[int]] = defaultdict(set)
        for route, pause_id in waiting:
            marks[route.tenant_id].add(pause_id)
        versions = dict(bulk.query_in(VERSIONS_SQL, marks))
        for tenant_id, pause_ids in marks.items():
            with log_and_continue(f"load the configuration of tenant {tenant_id}"):
                exists = tenant_id in versions
                config = config_at(tenant_id, versions[tenant_id]) if exists else current_config(tenant_id)
                if pause_ids - {queue.NOT_PAUSED, *config.pauses.by_id}:
                    pauses.update_marks(tenant_id)  # The next poll finds the tasks that this releases.
        with self._lock:
            for route, pause_id in waiting:
                if not pause_id:
                    self._note_waiting(route)

    def _send_pending(self) -> None:
        with self._lock:
            batch, self._to_send = self._to_send, []
        try:
            self._send_all(batch)
        except Error:
            with self._lock:
                self._to_send[:0] = batch
            raise

    def _send_all(self, tasks: list[HeldTask]) -> None:
        try:
            for held, outcome in frames_for([held for held in tasks if held.phase == "reserved"]):
                if isinstance(outcome, Failure):
                    self.deliver(held, outcome)
                else:
                    self._send(held, outcome)
        except Exception as error:
            if is_temporary(error):
                raise
            if len(tasks) == 1:
                task = tasks[0].task
                logger.exception("Task %s could not be put into a frame", task.id, extra={"run_id": task.run_id})
                self.deliver(tasks[0], Failure(internal_fault(error).error, "refused"))
            else:  # Try each task alone, so that only the one that caused the error fails.
                for held in tasks:
                    self._send_all([held])

    def _send(self, held: HeldTask, text: str) -> None:
        was_sent: bool | None = False
        try:
            was_sent = self._fence.send(held, text, self.registry.send)
        finally:
            if not was_sent and held.task.run_id:
                held.worker.cached.pop(held.task.run_id, None)
        if was_sent is None and self.registry.withdraw(held):
            self.report_missing(held.task, "unsent")

    def _claim(self, route: Route, arrivals: int, leftovers: _Leftovers | None) -> bool:
        """Claims as many of the route's oldest tasks as there is room for. Returns whether to try again at once.

        Given `leftovers`, it takes no call of an eval, and notes there what it has left.
        """
        config = cached_config(route.tenant_id)
        if not route.is_forgotten(config) and not self.registry.has_workers_for(route, config):
            with self._lock:
                # The next poll queues the route again. A join or a change of configuration causes such a poll.
                del self._queued[route]
            return False
        if not self._room_for(route, config):  # Usually there is no room, and this check needs no query.
            return False
        config = current_config(route.tenant_id)
        if not (room := self._room_for(route, config)):
            return False
        gate = BudgetGate(clock.now_ms)
        if gate.awaits_limits(route, config):
            return self._ask_for_limits(route, config)
        claim = Claim(self.registry, route, config, gate, with_evals=leftovers is None)
        claim.commit(room)
        if leftovers and claim.has_left_evals:
            leftovers.evals.append((route, arrivals))
        if leftovers and gate.was_short_of_money:
            leftovers.short_of_money.add(route.tenant_id)
        for task in claim.stale:
            self.report_missing(task, "unsent")
        self._confirm(claim.reserved)
        with self._lock:
            latest = self._queued.pop(route)
            if claim.may_have_left_some or latest != arrivals:
                self._queued[route] = latest  # The other routes go first next time.
        self._send_pending()
        return bool(claim.reserved or claim.stale or claim.paused or claim.is_outdated)

    def _room_for(self, route: Route, config: Config) -> int:
        """The calls of a removed tool need no worker, because they go back to their runs as errors."""
        if route.is_forgotten(config):
            return MAX_TASKS_PER_CLAIM
        return min(self.registry.room_for(route, config), MAX_TASKS_PER_CLAIM)

    def _ask_for_limits(self, route: Route, config: Config) -> bool:
        request_route = endpoint_limits.queue_request(route.name, config)
        with self._lock:
            # The endpoint's answer changes the configuration. That causes a poll, which queues the route again.
            del self._queued[route]
            self._note_waiting(request_route)
        return True


def _command_for_runless(task: QueuedTask, result: Result) -> Command:
    """The command that stores the result of a task that belongs to no run."""
    if isinstance(task.work, LimitsWork):
        return endpoint_limits.RecordLimits(task, result)
    if isinstance(task.work, DeliveryWork):
        return RecordAttempt(task.route.tenant_id, task.id, task.work.delivery_id, result)
    return RecordProbe(task.route.tenant_id, task.id, result)
