"""The worker socket. It is plain ASGI: a Channels consumer would cost a thread hop for every frame."""

import asyncio
import hmac
import logging
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from django.conf import settings
from django.db import Error
from msgspec.structs import replace

from handrail import bundles
from handrail.text import clean_text
from handrail.wire import LOBBY, frame
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.tasks import leases
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError, TooManyRequests, Unavailable
from handrail_server.tenants.base.pubsub import EVERY_TENANT
from handrail_server.tenants.models import ApiKey
from handrail_server.workers.gateway import registration
from handrail_server.workers.gateway.frames import read_workers_frame, reply_frame
from handrail_server.workers.gateway.lease_keeper import dismiss_replaced
from handrail_server.workers.gateway.registry import ConnectedWorker
from handrail_server.workers.gateway.results import ResultReceiver
from handrail_server.workers.node import Node

logger = logging.getLogger(__name__)

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


async def serve_worker(node: Node, scope: Message, receive: Receive, send: Send) -> None:
    await receive()
    token = clean_text(parse_qs(scope["query_string"].decode()).get("token", [""])[0])
    key = None
    if not hmac.compare_digest(token.encode(), node.hosted_token.encode()):
        try:
            key = await run_in_thread(lambda: registration.key_for(token))
        except RequestError:
            await send({"type": "websocket.close"})
            return
        except Error as error:
            await put_off(send, error)
            return
    await send({"type": "websocket.accept"})
    await _Socket(node, key, send).serve(receive)


async def put_off(send: Send, cause: TooManyRequests | Error) -> None:
    """Refuse a handshake with a status that says to try again. A plain close is a 403, which clients take as final."""
    refusal = (
        cause if isinstance(cause, TooManyRequests) else Unavailable("The database is busy or out of reach. Try again.")
    )
    if refusal is not cause:
        logger.warning("The database failed a socket's handshake: %s", cause)
    await send({"type": "websocket.close", "status": refusal.status, "reason": refusal.message})


class _Outbox:
    """Frames from any thread, sent in order. A burst wakes the loop once."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._frames: deque[str] = deque()
        self._ready = asyncio.Event()
        self._woken = self._is_closing = False
        self.bundle_bytes = 0

    def push(self, text: str | None) -> None:
        """None closes the socket, once what came before it has gone."""
        if text is None:
            self._is_closing = True
        elif not self._is_closing:
            self._frames.append(text)
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._ready.set)

    async def run(self) -> None:
        while True:
            await self._ready.wait()
            self._ready.clear()
            self._woken = False
            is_closing = self._is_closing
            while self._frames:
                await self._send({"type": "websocket.send", "text": bundles.take(self._frames, self.bundle_bytes)})
            if is_closing:
                await self._send({"type": "websocket.close"})
                return


class _Socket:
    def __init__(self, node: Node, key: ApiKey | None, send: Send) -> None:
        """The hosted worker has no key."""
        self._node = node
        self._key = key
        self._outbox = _Outbox(send)
        self._link: ConnectedWorker | None = None
        self._results: ResultReceiver | None = None

    async def serve(self, receive: Receive) -> None:
        writing = asyncio.create_task(self._outbox.run())
        try:
            while (message := await receive())["type"] == "websocket.receive":
                text = message.get("text")
                for each in bundles.frames_in(text) if text else [text]:
                    await self._take(each)
        except Error as error:
            logger.warning("The database failed a worker's join, so its socket is closed: %s", error)
            self._outbox.push(None)
            await writing
        finally:
            writing.cancel()
            await self._leave(may_rejoin=True)

    async def _take(self, text: str | None) -> None:
        try:
            join_ref, ref, topic, event, payload = read_workers_frame(text)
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
            elif self._link is None or self._results is None:
                raise RequestError(f"Join {LOBBY} first.")
            elif event == "tool_result":
                self._results.take(payload, len(text or ""), reply)
            elif event == "text_delta":
                self._results.take_text(payload)
            elif event == "drain":
                for task in self._node.dispatcher.registry.drain(self._link):
                    self._node.dispatcher.report_missing(task, "unsent")
                reply(None)
            else:
                await self._leave(may_rejoin=False)
                reply(None)
        except RequestError as refusal:
            reply(refusal.message)

    def _reply(self, join_ref: Any, ref: Any, topic: str, reason: str | None) -> None:
        self._outbox.push(reply_frame(join_ref, ref, topic, reason))

    async def _join(self, topic: str, payload: dict[str, Any], refs: tuple[Any, Any]) -> None:
        if topic != LOBBY:
            raise RequestError(f"There is no such topic. Workers join {LOBBY}.")
        if self._link:
            raise RequestError("This socket has already joined.")
        join = registration.read_join(payload)
        if self._key is None:
            join = replace(join, worker_id=self._node.hosted_id)
        try:
            worker, adopted = await run_in_thread(lambda: registration.register(self._key, join, self._outbox.push))
        except registration.Suspended:
            # Workers take a refusal as final, and a closed socket as passing. So they are back when the tenant is.
            self._outbox.push(frame("suspended", {"reason": "its tenant is suspended"}))
            self._outbox.push(None)
            return
        except leases.OutdatedJoin:
            self._outbox.push(None)
            return
        welcome = {"status": "ok", "response": {"max_frame": settings.LIMITS.body_bytes, "features": [bundles.FEATURE]}}
        self._outbox.bundle_bytes = join.max_frame if bundles.FEATURE in join.features else 0
        self._outbox.push(frame("phx_reply", welcome, join_ref=refs[0], ref=refs[1]))
        self._link, self._results = worker, ResultReceiver(self._node.dispatcher, worker)
        for other in self._node.dispatcher.registry.add(worker, adopted):
            if other.holder_id == worker.holder_id:
                other.push(None)
            else:
                dismiss_replaced(other)
        self._announce(worker)

    async def _leave(self, *, may_rejoin: bool) -> None:
        worker, self._link = self._link, None
        if worker is None:
            return
        for task in self._node.dispatcher.registry.remove(worker):
            self._node.dispatcher.report_missing(task, "unsent")
        if self._node.stopping:  # Its lease runs on, so that it can rejoin another node or this one's successor.
            return
        may_rejoin = may_rejoin and worker.join.instance_id is not None
        try:
            await run_in_thread(lambda: leases.leave(worker.socket_id, may_rejoin=may_rejoin))
        except Error as error:
            logger.warning("The database failed a worker's leave, so its lease will run out instead: %s", error)
        self._announce(worker)

    def _announce(self, worker: ConnectedWorker) -> None:
        self._node.dispatcher.poll_now()
        self._node.leases.wake()
        if not worker.is_hosted:
            pubsub.publish(
                pubsub.Changed(worker.pool if isinstance(worker.pool, int) else EVERY_TENANT, frozenset({"tasks"}))
            )
