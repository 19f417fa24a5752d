"""Receives what a worker sends about its tasks: results, and a model's text while it is being written."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from handrail.wire import CACHE_MISS, STATUS_OF, Count, Failure, ModelReply, Result, Value
from handrail_server.runs.engine.core.effects import ModelWork
from handrail_server.runs.engine.core.ids import TaskId
from handrail_server.runs.engine.core.inputs import TaskEnded
from handrail_server.runs.tasks.queue import EVAL_TASK_PREFIX
from handrail_server.runs.writer.backlog import Job, Outcome
from handrail_server.runs.writer.commands import DeliverLate
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.pubsub import EVERY_TENANT
from handrail_server.workers.gateway.dispatcher import Dispatcher
from handrail_server.workers.gateway.registry import ConnectedWorker

Acknowledge = Callable[[str | None], None]
"""Replies to the worker. The argument says why the result was rejected, or is None if it was accepted."""

_MAX_EXTRA_RESULTS = 256
_TIMED_OUT = "It may have taken effect, and may still be running."
"""Workers on SDK 0.1.0 report a timeout only with these words. Such a call may have run, and must not be repeated."""
_MODEL_RESULTS = {status: kind for kind, status in STATUS_OF.items() if kind in (ModelReply, Failure)}
_TOOL_RESULTS = {status: kind for kind, status in STATUS_OF.items() if kind is not ModelReply}


class _TextDelta(Value, frozen=True):
    task_id: str
    offset: Count
    text: str


class ResultReceiver:
    """Handles the results of one connected worker."""

    def __init__(self, dispatcher: Dispatcher, worker: ConnectedWorker) -> None:
        self._dispatcher = dispatcher
        self._worker = worker
        self._uncommitted: set[Job] = set()

    def take(self, payload: dict[str, Any], size: int, acknowledge: Acknowledge) -> None:
        """Passes a result to the writer. The worker gets its acknowledgement only after the commit."""
        task_id = payload.get("task_id")
        if not isinstance(task_id, str):
            raise RequestError("A result needs the task_id of its task, as text.")
        held = self._worker.held.get(task_id)
        if held is None or held.phase == "answered":
            self._take_unexpected(task_id, payload, size, acknowledge)
        elif held.phase == "stopping" and payload.get("status") == "cancelled":
            self._dispatcher.registry.forget(task_id)
            self._dispatcher.wake()
            acknowledge(None)
        elif payload.get("error") == CACHE_MISS and held.task.route.kind == "model" and not held.sent_whole:
            if not self._dispatcher.send_whole(held):
                self._dispatcher.registry.forget(task_id)
            acknowledge(None)
        else:
            try:
                result, refusal_text = _read(payload, for_model=held.task.route.kind in ("model", "limits")), None
            except RequestError as refusal:  # Fail the call, because no other result will come.
                error = f"The worker's result was unusable, so the call may have run: {refusal}"
                result, refusal_text = Failure(error, "refused", may_have_run=True), refusal.message
            self._dispatcher.deliver(held, result, size, partial(_acknowledge, acknowledge, refusal_text))

    def take_text(self, payload: dict[str, Any]) -> None:
        """Publishes a piece of a model's reply to live pages and streams. It is not stored."""
        try:
            delta = msgspec.convert(payload, _TextDelta)
        except msgspec.ValidationError as error:
            raise RequestError(f"The text_delta is malformed: {error}") from None
        held = self._worker.held.get(delta.task_id)
        work = held.task.work if held else None
        if held and isinstance(work, ModelWork) and not work.summary and (task := TaskId.parse(delta.task_id)):
            tenant_id, step = held.task.route.tenant_id, work.step
            pubsub.publish(pubsub.TextDelta(tenant_id, task.run_id, step, task.attempt, delta.offset, delta.text))

    def _take_unexpected(self, task_id: str, payload: dict[str, Any], size: int, acknowledge: Acknowledge) -> None:
        """Handles a result that is late, or is repeated because its acknowledgement was lost.

        The signature in the task's id shows whether the task is real.
        """
        pool, task = self._worker.pool, TaskId.parse(task_id)
        if task is None and pool != "hosted" and not task_id.startswith(EVAL_TASK_PREFIX):
            raise RequestError(f"There is no task {task_id[:100]}.")
        is_no_result = payload.get("status") == "cancelled" or payload.get("error") == CACHE_MISS
        if task is None or pool == "hosted" or is_no_result:
            acknowledge(None)
            return
        if len(self._uncommitted) >= self._worker.join.concurrency + _MAX_EXTRA_RESULTS:
            raise RequestError("This worker has sent far more results than it was given tasks.")
        tenant_id = pool if isinstance(pool, int) else EVERY_TENANT
        late = DeliverLate(
            tenant_id, TaskEnded(task, _read(payload, for_model=task.is_model_call)), size, pool == "shared"
        )

        def stored(outcome: Outcome) -> None:
            self._uncommitted.discard(job)
            _acknowledge(acknowledge, None, outcome)

        self._uncommitted.add(job := Job(late, stored))
        self._dispatcher.writer.add(job)


def _acknowledge(acknowledge: Acknowledge, refusal_text: str | None, outcome: Outcome) -> None:
    if isinstance(outcome, Exception):
        acknowledge(outcome.message if isinstance(outcome, RequestError) else "The server failed to store the result.")
    else:
        acknowledge(refusal_text)


def _read(payload: dict[str, Any], *, for_model: bool) -> Result:
    kinds, status = _MODEL_RESULTS if for_model else _TOOL_RESULTS, payload.get("status")
    if not isinstance(status, str) or status not in kinds:
        raise RequestError(f"its status must be one of {', '.join(kinds)}, not {str(status)[:40]!r}.")
    try:
        result: Result = msgspec.convert(payload, kinds[status])
    except msgspec.ValidationError as error:
        raise RequestError(f"{error}.") from None
    if isinstance(result, Failure) and not for_model and result.error.endswith(_TIMED_OUT):
        return msgspec.structs.replace(result, may_have_run=True)
    return result
