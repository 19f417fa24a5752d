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
from handrail_server.runs.background import off_loop
from handrail_server.runs.tasks import holders
from handrail_server.tenants import hints
from handrail_server.tenants.hints import EVERY_TENANT
from handrail_server.tenants.models import ApiKey
from handrail_server.tenants.refusals import Refusal, TooMany, Unavailable
from handrail_server.workers import joining
from handrail_server.workers.framing import read_workers_frame, reply_frame
from handrail_server.workers.leases import dismiss_replaced
from handrail_server.workers.node import Node
from handrail_server.workers.results import Results
from handrail_server.workers.roster import Link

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
            key = await off_loop(lambda: joining.key_for(token))
        except Refusal:
            await send({"type": "websocket.close"})
            return
        except Error as error:
            await put_off(send, error)
            return
    await send({"type": "websocket.accept"})
    await _Socket(node, key, send).serve(receive)


async def put_off(send: Send, cause: TooMany | Error) -> None:
    """Refuse a handshake with a status that says to try again. A plain close is a 403, which clients take as final."""
    refusal = cause if isinstance(cause, TooMany) else Unavailable("The database is busy or out of reach. Try again.")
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
        self._link: Link | None = None
        self._results: Results | None = None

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
                raise Refusal(f"Join {LOBBY} first.")
            elif event == "tool_result":
                self._results.take(payload, len(text or ""), reply)
            elif event == "text_delta":
                self._results.take_text(payload)
            elif event == "drain":
                for task in self._node.dispatcher.roster.drain(self._link):
                    self._node.dispatcher.report_missing(task, "unsent")
                reply(None)
            else:
                await self._leave(may_rejoin=False)
                reply(None)
        except Refusal as refusal:
            reply(refusal.message)

    def _reply(self, join_ref: Any, ref: Any, topic: str, reason: str | None) -> None:
        self._outbox.push(reply_frame(join_ref, ref, topic, reason))

    async def _join(self, topic: str, payload: dict[str, Any], refs: tuple[Any, Any]) -> None:
        if topic != LOBBY:
            raise Refusal(f"There is no such topic. Workers join {LOBBY}.")
        if self._link:
            raise Refusal("This socket has already joined.")
        join = joining.read_join(payload)
        if self._key is None:
            join = replace(join, worker_id=self._node.hosted_id)
        try:
            link, adopted = await off_loop(lambda: joining.register(self._key, join, self._outbox.push))
        except joining.Suspended:
            # Workers take a refusal as final, and a closed socket as passing. So they are back when the tenant is.
            self._outbox.push(frame("suspended", {"reason": "its tenant is suspended"}))
            self._outbox.push(None)
            return
        except holders.Overtaken:
            self._outbox.push(None)
            return
        welcome = {"status": "ok", "response": {"max_frame": settings.LIMITS.body_bytes, "features": [bundles.FEATURE]}}
        self._outbox.bundle_bytes = join.max_frame if bundles.FEATURE in join.features else 0
        self._outbox.push(frame("phx_reply", welcome, join_ref=refs[0], ref=refs[1]))
        self._link, self._results = link, Results(self._node.dispatcher, link)
        for other in self._node.dispatcher.roster.add(link, adopted):
            if other.holder_id == link.holder_id:
                other.push(None)
            else:
                dismiss_replaced(other)
        self._announce(link)

    async def _leave(self, *, may_rejoin: bool) -> None:
        link, self._link = self._link, None
        if link is None:
            return
        for task in self._node.dispatcher.roster.remove(link):
            self._node.dispatcher.report_missing(task, "unsent")
        if self._node.stopping:  # Its lease runs on, so that it can rejoin another node or this one's successor.
            return
        may_rejoin = may_rejoin and link.join.instance_id is not None
        try:
            await off_loop(lambda: holders.leave(link.socket_id, may_rejoin=may_rejoin))
        except Error as error:
            logger.warning("The database failed a worker's leave, so its lease will run out instead: %s", error)
        self._announce(link)

    def _announce(self, link: Link) -> None:
        self._node.dispatcher.poll_now()
        self._node.leases.wake()
        if not link.is_hosted:
            hints.send(hints.Changed(link.pool if isinstance(link.pool, int) else EVERY_TENANT, frozenset({"tasks"})))
