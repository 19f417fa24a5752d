"""The worker socket. It is plain ASGI: a Channels consumer would cost a thread hop for every frame."""

import asyncio
import hmac
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import parse_qs

import msgspec
from django.conf import settings
from django.db import Error, transaction
from msgspec.structs import replace

from agents.catalogue import remember_tools
from agents.config import Config
from agents.config_cache import current_config
from handrail.text import clean_text, deeper_than
from handrail.wire import LOBBY, Join, frame
from runs.background import off_loop
from runs.engine.tools.registry import BUILTINS
from runs.tasks import holders, queue
from runs.tasks.queue import QueuedTask
from tenants import hints, keys
from tenants.refusals import Refusal
from tenants.roles import Actor, Permission
from workers.framing import read_frame, reply_frame
from workers.leases import dismiss_replaced
from workers.node import Node
from workers.results import Acknowledge, Results
from workers.roster import Link

logger = logging.getLogger(__name__)

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


async def serve_worker(node: Node, scope: Message, receive: Receive, send: Send) -> None:
    await receive()
    token = clean_text(parse_qs(scope["query_string"].decode()).get("token", [""])[0])
    actor = None
    if not hmac.compare_digest(token.encode(), node.hosted_token.encode()):
        try:
            actor = await off_loop(lambda: keys.authenticate(token))
            actor.require(Permission.SERVE)
        except Refusal:
            await send({"type": "websocket.close"})
            return
    await send({"type": "websocket.accept"})
    await _Socket(node, actor, send).serve(receive)


class _Outbox:
    """Frames from any thread, sent in order. A burst wakes the loop once."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._frames: deque[str | None] = deque()
        self._ready = asyncio.Event()
        self._woken = False

    def push(self, text: str | None) -> None:
        self._frames.append(text)
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._ready.set)

    async def run(self) -> None:
        while True:
            await self._ready.wait()
            self._ready.clear()
            self._woken = False
            while self._frames:
                if (text := self._frames.popleft()) is None:
                    await self._send({"type": "websocket.close"})
                    return
                await self._send({"type": "websocket.send", "text": text})


class _Socket:
    def __init__(self, node: Node, actor: Actor | None, send: Send) -> None:
        """The hosted worker has no actor."""
        self._node = node
        self._actor = actor
        self._outbox = _Outbox(send)
        self._link: Link | None = None
        self._results: Results | None = None

    async def serve(self, receive: Receive) -> None:
        writing = asyncio.create_task(self._outbox.run())
        try:
            while (message := await receive())["type"] == "websocket.receive":
                await self._take(message.get("text"))
        except Error as error:
            logger.warning("The database failed a worker's join, so its socket is closed: %s", error)
            self._outbox.push(None)
            await writing
        finally:
            writing.cancel()
            await self._leave(may_rejoin=True)

    async def _take(self, text: str | None) -> None:
        try:
            join_ref, ref, topic, event, payload = read_frame(text)
        except ValueError as error:
            self._replier(None, None, LOBBY)(f"The frame is malformed: {error}")
            return
        reply = self._replier(join_ref, ref, topic)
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

    def _replier(self, join_ref: Any, ref: Any, topic: str) -> Acknowledge:
        def reply(reason: str | None) -> None:
            self._outbox.push(reply_frame(join_ref, ref, topic, reason))

        return reply

    async def _join(self, topic: str, payload: dict[str, Any], refs: tuple[Any, Any]) -> None:
        if topic != LOBBY:
            raise Refusal(f"There is no such topic. Workers join {LOBBY}.")
        if self._link:
            raise Refusal("This socket has already joined.")
        if deeper_than(payload, settings.LIMITS.json_depth):
            raise Refusal(f"The join is nested too deeply: {settings.LIMITS.named('json_depth')}.")
        try:
            join = msgspec.convert(payload, Join)
        except msgspec.ValidationError as error:
            raise Refusal(f"The join is malformed: {error}") from None
        if join.models and "llm" not in join.capabilities:
            raise Refusal("The join lists models, so its capabilities must include 'llm'.")
        link, adopted = await off_loop(lambda: self._register(join))
        welcome = {"status": "ok", "response": {"max_frame": settings.LIMITS.body_bytes}}
        self._outbox.push(frame("phx_reply", welcome, join_ref=refs[0], ref=refs[1]))
        self._link, self._results = link, Results(self._node.dispatcher, link)
        for other in self._node.dispatcher.roster.add(link, adopted):
            if other.holder_id == link.holder_id:
                other.push(None)
            else:
                dismiss_replaced(other)
        self._announce(link)

    def _register(self, join: Join) -> tuple[Link, list[tuple[QueuedTask, Config]]]:
        """The link, and the tasks that its process still has from an earlier socket."""
        actor, socket_id = self._actor, secrets.token_hex(12)
        tenant_id = actor.tenant.id if actor else None
        if actor is None:
            join = replace(join, worker_id=self._node.hosted_id)
        with transaction.atomic():
            if actor:
                remember_tools(actor, join.tools, reserved=BUILTINS)
            holder_id = holders.join(tenant_id, join, socket_id)
        # What it holds in the database and doesn't list, it never received. The lease keeper sends that again.
        listed = set(join.tasks)
        kept = [task for task in queue.held_by(holder_id) if task.id in listed]
        configs = {id: current_config(id) for id in {task.route.tenant_id for task in kept}}
        link = Link(holder_id, socket_id, tenant_id, actor.key_id if actor else None, join, self._outbox.push)
        return link, [(task, configs[task.route.tenant_id]) for task in kept]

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
        if link.tenant_id:
            hints.send(hints.Changed(link.tenant_id, frozenset({"tasks"})))
