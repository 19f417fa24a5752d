"""The worker's side of the worker socket, for both `Worker` and the server's hosted worker.

A connection joins, runs the tasks that it is sent, and keeps each result until the server acknowledges it. If the
socket closes, the tasks keep running. The connection joins again, names the tasks that it holds, and resends their
results.
"""

import asyncio
import contextlib
import itertools
import logging
import math
import random
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from handrail import bundles, tracing, wire
from handrail.address import Address
from handrail.json_values import truncate_json
from handrail.wire import Failure, ModelReply, ModelTask, Result, Tool, ToolOutcome, ToolReply, ToolTask, frame
from handrail.worker.file_transfer import FileTransfer, current_transfer
from handrail.worker.message_cache import MessageCache

logger = logging.getLogger("handrail.worker")


class TimedOutCall(NamedTuple):
    """A call that has timed out, but whose function is still running and can't be stopped."""

    failure: Failure
    late_result: Awaitable[ToolReply | None]
    """The result, if the function still finishes. The server accepts it if the call has no result by then."""


OnText = Callable[[str], None]
"""Receives each piece of a model's text as it is streamed."""
ServeModel = Callable[[ModelTask, OnText], Awaitable[ModelReply | Failure]]
ServeTool = Callable[[ToolTask], Awaitable[ToolOutcome | TimedOutCall]]

_HEARTBEAT_SECONDS = 30
_TEXT_GAP_SECONDS = 0.04
"""The shortest time between two frames with a reply's text. A frame for each token would cost more than the turn."""
_TEXT_TICK_SECONDS = 0.01
"""Text is sent at multiples of this time, so that the frames of different replies share a bundle."""
MAX_BACKOFF_SECONDS = 2
"""This is well under the ten seconds for which the server keeps a disconnected worker's tasks."""
_PING_SECONDS = 2.5
"""The default time between pings, and for an answer.

A frozen node doesn't close its socket. The worker must notice that and reconnect within ten seconds, or it loses its
tasks.
"""

_LATE_SUFFIX = "/late"
"""Added to a task's id to make the `ref` of its late result, which is acknowledged separately from the first."""

_read_frame = msgspec.json.Decoder(tuple[Any, Any, str, str, msgspec.Raw]).decode
_read_model_task = msgspec.json.Decoder(ModelTask).decode
_read_tool_task = msgspec.json.Decoder(ToolTask).decode


class Refused(Exception):
    """The worker can't serve, and trying again won't help. For example, its key or one of its tools is invalid."""


def _missed_a_ping(error: Exception) -> bool:
    sent = error.sent if isinstance(error, ConnectionClosed) and error.rcvd is None else None
    return sent is not None and sent.code == CloseCode.INTERNAL_ERROR


class _Outbox:
    """The frames that are waiting to be sent. With `bundle_bytes`, several can share one WebSocket message."""

    def __init__(self, bundle_bytes: int = 0) -> None:
        self._bundle_bytes = bundle_bytes
        self._frames: deque[str] = deque()
        self._ready = asyncio.Event()

    def push(self, text: str) -> None:
        self._frames.append(text)
        self._ready.set()

    async def next_message(self) -> str:
        while not self._frames:
            self._ready.clear()
            await self._ready.wait()
        return bundles.take(self._frames, self._bundle_bytes)


class Connection:
    """One worker process's connection to the server, across any number of sockets.

    `patience` is the seconds between pings, and the least time that is allowed for an answer.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        worker_id: str,
        tools: Sequence[Tool] = (),
        models: Sequence[str] | None = None,
        serve_tool: ServeTool | None = None,
        serve_model: ServeModel | None = None,
        concurrency: int = 64,
        max_frame: int = 16 * wire.MIB,
        patience: float = _PING_SECONDS,
    ) -> None:
        base = urlsplit(url)
        query = urlencode({"token": key, "vsn": "2.0.0"})
        self._url = (
            f"{base.scheme.replace('http', 'ws')}://{base.netloc}{base.path.rstrip('/')}/worker/websocket?{query}"
        )
        self._key_refused_message = "the server refused the key: it needs a worker or admin key"
        if base.path.strip("/"):  # The server refuses an unknown path with the same status as a bad key.
            self._key_refused_message += f". If it is one, check that the server's root is at {base.path}"
        self._join = wire.Join(
            worker_id=worker_id,
            tools=tuple(tools),
            capabilities=tuple(name for name, serves in (("llm", serve_model), ("tools", serve_tool)) if serves),
            models=None if models is None else tuple(models),
            features=(wire.MESSAGE_CACHE, wire.FILES, wire.CALLER_TOOLS, wire.REPLY_CONTROL, bundles.FEATURE),
            instance_id=secrets.token_hex(12),
            concurrency=concurrency,
            max_frame=max_frame,
        )
        self._serve_tool = serve_tool
        self._serve_model = serve_model
        self._cache = MessageCache()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._unacknowledged: dict[str, str] = {}
        self._outbox = _Outbox()
        self._frame_limit = wire.MIB
        self._draining = False
        self._dismissal: Refused | None = None
        self._drain_acknowledged = False
        self._ping_interval = self._ping_timeout = patience
        self._timeouts_in_a_row = 0
        self._attempts = itertools.count(1)
        self.joined = asyncio.Event()
        self._files = FileTransfer(Address(url.rstrip("/"), key), self.joined.is_set)

    async def run(self) -> None:
        """Serves until `drain` has finished. Raises Refused if the server rejects the key or the join."""
        backoff, last_error = 0.1, None
        current_transfer.set(self._files)  # Each task's asyncio task inherits this.
        try:
            while not self._drained:
                try:
                    await self._serve_one_socket()
                except (OSError, TimeoutError, WebSocketException) as error:
                    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                        await asyncio.gather(*self._running.values(), return_exceptions=True)
                        raise self._dismissal or Refused(self._key_refused_message) from None
                    if self.joined.is_set() or str(error) != last_error:
                        logger.warning("No connection to Handrail (%s); trying again", error)
                    last_error = str(error)
                    self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if isinstance(error, TimeoutError) else 0
                    # A large frame on a slow network can delay the ping. Without a longer timeout,
                    # that frame would never get through.
                    if _missed_a_ping(error):
                        self._ping_timeout = min(self._ping_timeout * 2, 120)
                backoff = 0.2 if self.joined.is_set() else min(backoff * 2, MAX_BACKOFF_SECONDS)
                self.joined.clear()
                if not self._drained:
                    await asyncio.sleep(random.uniform(backoff / 2, backoff))
            if self._dismissal:
                raise self._dismissal
        finally:
            for task in self._running.values():
                task.cancel()
            await self._files.aclose()

    def drain(self) -> None:
        """Stops taking new tasks. `run` returns once the server has acknowledged the results of the current ones."""
        self._draining = True
        self._drain_acknowledged = False
        self._outbox.push(frame("drain", {}, ref="drain"))

    @property
    def _drained(self) -> bool:
        return self._draining and not self._running and not self._unacknowledged

    async def _serve_one_socket(self) -> None:
        async with connect(
            self._url,
            max_size=self._join.max_frame,
            compression=None,
            # A load balancer may pick a frozen node a few times in a row, so this grows only after four timeouts.
            open_timeout=self._ping_interval * min(1 + self._timeouts_in_a_row // 4, 12),
            ping_interval=self._ping_interval,
            ping_timeout=self._ping_timeout,
            close_timeout=0.2,
        ) as socket:
            await self._send_join(socket)
            senders = [
                asyncio.create_task(self._send_outbox(socket)),
                asyncio.create_task(self._send_heartbeats(socket)),
            ]
            try:
                async for message in socket:
                    for text in bundles.frames_in(str(message)):
                        self._receive(text)
                    # Until the node has acknowledged the drain, a new task may still be on its way.
                    if self._drained and self._drain_acknowledged:
                        await socket.send(frame("phx_leave", {}, ref="leave"))
                        return
            finally:
                for sender in senders:
                    sender.cancel()

    async def _send_join(self, socket: ClientConnection) -> None:
        tasks = tuple(ref for ref in (*self._running, *self._unacknowledged) if not ref.endswith(_LATE_SUFFIX))
        join = msgspec.structs.replace(self._join, tasks=tasks, attempt=next(self._attempts))
        await socket.send(frame("phx_join", join, ref="join"))
        first, *others = bundles.frames_in(await asyncio.wait_for(socket.recv(decode=True), 30))
        *_, event, reply = msgspec.json.decode(first)
        if event == "suspended":
            raise ConnectionRefusedError(reply["reason"])
        if reply["status"] != "ok":
            raise Refused(reply["response"]["reason"])
        self._frame_limit = reply["response"].get("max_frame", wire.MIB)
        self._outbox = _Outbox(self._frame_limit if bundles.FEATURE in reply["response"].get("features", ()) else 0)
        if self._draining:
            self.drain()
        for result in self._unacknowledged.values():
            self._outbox.push(result)
        self.joined.set()
        if join.attempt > 1:
            logger.info("Connected to Handrail again")
        for text in others:
            self._receive(text)

    async def _send_outbox(self, socket: ClientConnection) -> None:
        with contextlib.suppress(WebSocketException):  # The reading loop also sees the close, and reconnects.
            while True:
                await socket.send(await self._outbox.next_message())

    async def _send_heartbeats(self, socket: ClientConnection) -> None:
        with contextlib.suppress(WebSocketException):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                self._outbox.push(frame("heartbeat", {}, ref="heartbeat", topic="phoenix"))
                if await (await socket.ping()) < self._ping_interval:
                    socket.ping_timeout = self._ping_timeout = self._ping_interval

    def _receive(self, text: str) -> None:
        _, ref, _, event, payload = _read_frame(text)
        if event == "phx_reply":
            self._drain_acknowledged |= ref == "drain"
            if self._unacknowledged.pop(ref, None) and (reply := msgspec.json.decode(payload))["status"] != "ok":
                logger.warning("The result of task %s was refused: %s", ref, reply["response"]["reason"])
        elif event == "tool_task":
            call = _read_tool_task(payload)
            self._start(call, lambda: self._call_tool(call))
        elif event == "llm_task":
            sent = _read_model_task(payload)
            if complete_task := self._cache.complete(sent, len(text)):
                self._start(complete_task, lambda: self._call_model(complete_task))
            else:
                self._outbox.push(self._result_frame(sent.task_id, Failure(wire.CACHE_MISS), ref="miss"))
        elif event == "cancel":
            self._cancel(msgspec.json.decode(payload)["task_id"])
        elif event in ("phx_close", "key_revoked"):
            self._dismiss(msgspec.json.decode(payload).get("reason", "the server closed the channel"))

    def _dismiss(self, reason: str) -> None:
        """Handles being told to leave, such as when the key is revoked.

        Running calls are not cut off. The process joins once more, offering nothing, only to deliver their results.
        """
        self._dismissal = Refused(reason)
        self._draining = True
        worker_id = f"{self._join.worker_id[:150]}-leaving-{self._join.instance_id}"
        self._join = wire.Join(worker_id, capabilities=(), instance_id=self._join.instance_id)

    def _start(self, task: ModelTask | ToolTask, work: Callable[[], Awaitable[Result | TimedOutCall]]) -> None:
        if task.task_id not in self._running and task.task_id not in self._unacknowledged:
            self._running[task.task_id] = asyncio.create_task(self._run_task(task, work))

    def _cancel(self, task_id: str) -> None:
        def report(_: object) -> None:
            if self._running.pop(task_id, None):  # Otherwise the task finished anyway, and has sent its result.
                self._send_result(task_id, self._cancelled_frame(task_id, ref=task_id))

        if task := self._running.get(task_id):
            task.cancel()
            task.add_done_callback(report)

    async def _run_task(self, task: ModelTask | ToolTask, work: Callable[[], Awaitable[Result | TimedOutCall]]) -> None:
        task_id = task.task_id
        try:
            if isinstance(result := await work(), TimedOutCall):
                late = self._await_late_result(task, result.late_result)
                self._running[task_id + _LATE_SUFFIX] = asyncio.create_task(late)
                result = result.failure
            text = self._frame_within_limit(task, result, ref=task_id)
        except Exception as error:
            logger.exception("Task %s failed", task_id)
            failure = Failure(f"{type(error).__name__}: {error}", may_have_run=isinstance(task, ToolTask))
            text = self._frame_within_limit(task, failure, ref=task_id)
        del self._running[task_id]
        self._send_result(task_id, text)

    async def _await_late_result(self, task: ModelTask | ToolTask, late_result: Awaitable[ToolReply | None]) -> None:
        ref, reply = task.task_id + _LATE_SUFFIX, await late_result
        # A frame is sent even with no reply, because a draining worker leaves only after an acknowledgement.
        text = self._frame_within_limit(task, reply, ref) if reply else self._cancelled_frame(task.task_id, ref)
        del self._running[ref]
        self._send_result(ref, text)

    def _send_result(self, ref: str, result: str) -> None:
        """Queues a result frame, and keeps it for resending until the server acknowledges it."""
        self._unacknowledged[ref] = result
        self._outbox.push(result)

    def _frame_within_limit(self, task: ModelTask | ToolTask, result: Result, ref: str) -> str:
        """Builds a result frame that fits the server's size limit, by truncating or replacing the result.

        A larger frame would close the socket, and then be resent forever.
        """
        text, limit = self._result_frame(task.task_id, result, ref), self._frame_limit
        # A character takes at most four bytes, so a short frame needn't be encoded to be measured.
        if len(text) * 4 <= limit or (size := len(text.encode())) <= limit:
            return text
        if isinstance(result, Failure):
            result = msgspec.structs.replace(result, error=truncate_json(result.error, limit // 2))
        elif isinstance(result, wire.ApprovalRequired):
            result = wire.ApprovalRequired(truncate_json(result.reason, limit // 2))
        elif isinstance(result, ToolReply) and isinstance(task, ToolTask) and task.tool_name:
            result = ToolReply(truncate_json(result.result, limit // 2), result.files)
        else:  # A truncated model reply or MCP tool list would be mistaken for a complete one.
            cause = f"it ran, but its result has {size} bytes: the server takes frames of up to {limit}"
            result = Failure(cause, "refused")
        return self._result_frame(task.task_id, result, ref)

    @staticmethod
    def _cancelled_frame(task_id: str, ref: str) -> str:
        return frame("tool_result", {"task_id": task_id, "status": "cancelled"}, ref=ref)

    @staticmethod
    def _result_frame(task_id: str, result: Result, ref: str) -> str:
        status = wire.STATUS_OF[type(result)]
        return frame("tool_result", {"task_id": task_id, "status": status, **msgspec.to_builtins(result)}, ref=ref)

    async def _call_tool(self, task: ToolTask) -> Result | TimedOutCall:
        assert self._serve_tool, "the node sends only what the join offered"
        with tracing.use_traceparent(task.traceparent):
            return await self._serve_tool(task)

    async def _call_model(self, task: ModelTask) -> Result:
        assert self._serve_model, "the node sends only what the join offered"
        loop = asyncio.get_running_loop()
        pieces: list[str] = []
        offset, next_frame_at = 0, 0.0

        def send_text() -> None:
            nonlocal offset, next_frame_at
            text = "".join(pieces)
            pieces.clear()
            if self.joined.is_set() and task.task_id in self._running:
                self._outbox.push(frame("text_delta", {"task_id": task.task_id, "offset": offset, "text": text}))
            offset, next_frame_at = offset + len(text), loop.time() + _TEXT_GAP_SECONDS

        def on_text(piece: str) -> None:
            if not pieces:
                ticks = math.ceil(max(loop.time(), next_frame_at) / _TEXT_TICK_SECONDS)
                loop.call_at(ticks * _TEXT_TICK_SECONDS, send_text)
            pieces.append(piece)

        with tracing.use_traceparent(task.traceparent):
            return await self._serve_model(task, on_text)
