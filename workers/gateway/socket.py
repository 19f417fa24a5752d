"""The worker socket, at `/worker/websocket`: workers join here, are sent tasks, and return results."""

import hmac
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from channels.exceptions import StopConsumer
from django.conf import settings
from django.db import Error
from msgspec.structs import replace

from handrail import bundles
from handrail.wire import LOBBY, frame
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.tasks import leases
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.pubsub import EVERY_TENANT
from handrail_server.tenants.models import ApiKey
from handrail_server.workers.gateway import registration
from handrail_server.workers.gateway.batch_queue import BatchQueue
from handrail_server.workers.gateway.consumer import SocketConsumer
from handrail_server.workers.gateway.frames import read_worker_frame, reply_frame
from handrail_server.workers.gateway.lease_keeper import dismiss_replaced
from handrail_server.workers.gateway.registry import ConnectedWorker
from handrail_server.workers.gateway.results import ResultReceiver
from handrail_server.workers.node import Node

logger = logging.getLogger(__name__)

_threads = ThreadPoolExecutor(8, "worker-join")
"""Joins can wait a long time for the database. They have their own threads, because Django uses the default ones."""


class WorkerConsumer(SocketConsumer):
    """One worker's connection to this node."""

    channel_layer_alias = ""  # It joins no group: the dispatcher hands it tasks directly.

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node = node
        self._key: ApiKey | None = None
        """The worker's API key. The hosted worker has none."""
        self._queue: BatchQueue[str | None] = BatchQueue()
        """The frames to send. None closes the socket after the frames before it."""
        self._bundle_bytes = 0
        """The largest bundle of frames that the worker accepts, or 0 if it takes frames one by one."""
        self._worker: ConnectedWorker | None = None
        self._results: ResultReceiver | None = None

    async def connect(self) -> None:
        token = self.query_parameter("token")
        try:
            if not hmac.compare_digest(token.encode(), self._node.hosted_token.encode()):
                self._key = await run_in_thread(lambda: registration.key_for(token), _threads)
        except RequestError:
            await self.close()
            raise StopConsumer from None
        except Error as error:
            await self.refuse_for_now(error)
            raise StopConsumer from None
        await self.accept()
        self._sending = self.start_task(self._send_queued())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            for text in bundles.frames_in(text_data) if text_data else [text_data]:
                await self._handle_frame(text)
        except Error as error:
            logger.warning("The database failed a worker's join, so its socket is closed: %s", error)
            self._queue.add(None)
            await self._sending
            raise StopConsumer from None

    async def clean_up(self) -> None:
        await self._leave(may_rejoin=True)

    async def _send_queued(self) -> None:
        is_closing = False
        while not is_closing:
            batch = await self._queue.take_all()
            is_closing = None in batch
            frames = deque(filter(None, batch[: batch.index(None)] if is_closing else batch))
            while frames:
                await self.send(bundles.take(frames, self._bundle_bytes))
        await self.close()

    async def _handle_frame(self, text: str | None) -> None:
        try:
            join_ref, ref, topic, event, payload = read_worker_frame(text)
        except ValueError as error:
            self._reply(None, None, LOBBY, f"The frame is malformed: {error}")
            return
        reply = partial(self._reply, join_ref, ref, topic)
        try:
            if event == "heartbeat":
                reply(None)
            elif event == "phx_join":
                await self._join(topic, payload, (join_ref, ref))
            elif event not in ("tool_result", "text_delta", "drain", "phx_leave"):
                return
            elif self._worker is None or self._results is None:
                raise RequestError(f"Join {LOBBY} first.")
            elif event == "tool_result":
                self._results.take(payload, len(text or ""), reply)
            elif event == "text_delta":
                self._results.take_text(payload)
            elif event == "drain":
                for task in self._node.dispatcher.registry.drain(self._worker):
                    self._node.dispatcher.report_missing(task, "unsent")
                reply(None)
            else:
                await self._leave(may_rejoin=False)
                reply(None)
        except RequestError as error:
            reply(error.message)

    def _reply(self, join_ref: Any, ref: Any, topic: str, reason: str | None) -> None:
        self._queue.add(reply_frame(join_ref, ref, topic, reason))

    async def _join(self, topic: str, payload: dict[str, Any], refs: tuple[Any, Any]) -> None:
        if topic != LOBBY:
            raise RequestError(f"There is no such topic. Workers join {LOBBY}.")
        if self._worker:
            raise RequestError("This socket has already joined.")
        join = registration.read_join(payload)
        if self._key is None:
            join = replace(join, worker_id=self._node.hosted_id)
        try:
            worker, adopted = await run_in_thread(
                lambda: registration.register(self._key, join, self._queue.add), _threads
            )
        except registration.Suspended:
            # A worker stops for good after an error reply to its join, but reconnects after a close. So the socket is
            # closed, and the worker returns when the tenant is resumed.
            self._queue.add(frame("suspended", {"reason": "its tenant is suspended"}))
            self._queue.add(None)
            return
        except leases.OutdatedJoin:
            self._queue.add(None)
            return
        welcome = {"status": "ok", "response": {"max_frame": settings.LIMITS.body_bytes, "features": [bundles.FEATURE]}}
        self._bundle_bytes = join.max_frame if bundles.FEATURE in join.features else 0
        self._queue.add(frame("phx_reply", welcome, join_ref=refs[0], ref=refs[1]))
        self._worker, self._results = worker, ResultReceiver(self._node.dispatcher, worker)
        for other in self._node.dispatcher.registry.add(worker, adopted):
            if other.holder_id == worker.holder_id:
                other.push(None)
            else:
                dismiss_replaced(other)
        self._announce(worker)

    async def _leave(self, *, may_rejoin: bool) -> None:
        worker, self._worker = self._worker, None
        if worker is None:
            return
        for task in self._node.dispatcher.registry.remove(worker):
            self._node.dispatcher.report_missing(task, "unsent")
        if self._node.stopping:  # The worker keeps its lease, so it can rejoin any node.
            return
        may_rejoin = may_rejoin and worker.join.instance_id is not None
        try:
            await run_in_thread(lambda: leases.leave(worker.socket_id, may_rejoin=may_rejoin), _threads)
        except Error as error:
            logger.warning("The database failed a worker's leave, so its lease will run out instead: %s", error)
        self._announce(worker)

    def _announce(self, worker: ConnectedWorker) -> None:
        """Tells every node that a worker has joined or left, which changes what tasks can be handed out."""
        self._node.dispatcher.poll_now()
        self._node.leases.wake()
        if not worker.is_hosted:
            tenant_id = worker.pool if isinstance(worker.pool, int) else EVERY_TENANT
            pubsub.publish(pubsub.Changed(tenant_id, frozenset({"tasks"})))
