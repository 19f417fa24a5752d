"""The client socket, at `/socket/websocket`: a run's events under the names that Norns' clients know."""

import asyncio
import contextlib
import logging
import re
from typing import Any
from urllib.parse import parse_qs

from django.conf import settings
from django.db import Error

from handrail.text import clean_text
from handrail.wire import frame
from handrail_server.dashboard.live import run_follower
from handrail_server.dashboard.live.run_follower import read_actor, read_run
from handrail_server.dashboard.streams.pacing import paced
from handrail_server.runs.models import Run
from handrail_server.runs.queries.history import SerializedEvent
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import NotFound, RequestError, TooLarge, TooManyRequests
from handrail_server.tenants.keys import rate_limits
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.workers.gateway.frames import read_frame, reply_frame
from handrail_server.workers.gateway.socket import Message, Receive, Send, put_off

logger = logging.getLogger(__name__)

MOST_TOPICS = 100
_NAMES = {
    "llm_response": "llm_response",
    "tool_call": "tool_call",
    "tool_result": "tool_result",
    "waiting_for_user": "waiting_for_user",
    "waiting_for_timer": "waiting_timer",
    "run_completed": "completed",
    "run_failed": "error",
    "run_cancelled": "error",
}


async def serve_client(scope: Message, receive: Receive, send: Send) -> None:
    await receive()
    query = parse_qs(scope["query_string"].decode())
    key = BearerToken(*(clean_text(query.get(name, [""])[0]) for name in ("token", "tenant")))
    with contextlib.suppress(RequestError, ConnectionError):
        try:
            with rate_limits.FOR_KEYS.count_request(key.secret):
                actor = await read_actor(key)
        except (TooManyRequests, Error) as cause:
            await put_off(send, cause)
            return
        await send({"type": "websocket.accept"})
        try:
            await _Socket(key, paced(send)).serve(actor.tenant.id, receive)
        except Error as error:
            logger.warning("The database failed a client's socket, so it is closed: %s", error)
    await send({"type": "websocket.close"})


class _Socket:
    def __init__(self, key: BearerToken, send: Send) -> None:
        self._key = key
        self._send = send
        self._topics: dict[str, asyncio.Task[None]] = {}

    async def serve(self, tenant_id: int, receive: Receive) -> None:
        """Until the client leaves, or its key is refused."""
        jobs = [asyncio.create_task(self._take_frames(receive)), asyncio.create_task(self._watch_key(tenant_id))]
        try:
            ended, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*ended)
        finally:
            for task in (*jobs, *self._topics.values()):
                task.cancel()

    async def _watch_key(self, tenant_id: int) -> None:
        """A socket that follows no run reads nothing else, and would never learn that its key was revoked."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def hear(hint: pubsub.Message) -> None:
            if isinstance(hint, pubsub.Changed) and "config" in hint.topics:
                loop.call_soon_threadsafe(changed.set)

        stop = pubsub.subscribe(tenant_id, hear)
        try:
            while True:
                changed.clear()
                await read_actor(self._key)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(run_follower.LONGEST_GAP):
                        await changed.wait()
        finally:
            stop()

    async def _take_frames(self, receive: Receive) -> None:
        while (message := await receive())["type"] == "websocket.receive":
            try:
                settings.LIMITS.require_few_items("frame", message.get("text") or "")
                join_ref, ref, topic, event, payload = read_frame(message.get("text"))
            except (ValueError, TooLarge) as error:
                await self._push(reply_frame(None, None, "phoenix", f"The frame is malformed: {error}"))
                continue
            if event == "phx_join":
                await self._join(join_ref, ref, topic, payload)
            elif event in ("heartbeat", "phx_leave"):
                if event == "phx_leave":
                    self._leave(topic)
                await self._push(reply_frame(join_ref, ref, topic))
            else:
                reason = "This socket only follows runs. Send, steer and reply through REST, under /api/v1."
                await self._push(reply_frame(join_ref, ref, topic, reason))

    async def _join(self, join_ref: Any, ref: Any, topic: str, payload: dict[str, Any]) -> None:
        try:
            run = await self._run_for(topic, payload.get("run_id"))
        except RequestError as refusal:
            await self._push(reply_frame(join_ref, ref, topic, refusal.message))
            return
        self._leave(topic)
        await self._push(reply_frame(join_ref, ref, topic))
        self._topics[topic] = asyncio.create_task(self._relay(topic, run))

    async def _run_for(self, topic: str, run_id: object) -> Run:
        if not re.fullmatch(r"agent:[0-9]+", topic):
            raise RequestError("There is no such topic. Clients join agent:ID.")
        if type(run_id) is not int:
            raise RequestError("Join with the `run_id` that sending the message gave, as a number.")
        self._topics = {joined: task for joined, task in self._topics.items() if not task.done()}
        if topic not in self._topics and len(self._topics) >= MOST_TOPICS:
            raise RequestError(f"A socket follows {MOST_TOPICS} runs at most. Leave one, or open another socket.")
        with rate_limits.FOR_KEYS.count_request(self._key.secret):
            run = await read_run(self._key, run_id)
        if topic != f"agent:{run.agent_id}":
            raise NotFound(f"Run {run.id} belongs to another agent. Join agent:{run.agent_id}.")
        return run

    def _leave(self, topic: str) -> None:
        if task := self._topics.pop(topic, None):
            task.cancel()

    async def _relay(self, topic: str, run: Run) -> None:
        ids = {"agent_id": run.agent_id, "run_id": run.id}
        with contextlib.suppress(ConnectionError):
            try:
                async with contextlib.aclosing(run_follower.RunFollower(self._key, run).follow()) as followed:
                    async for news in followed:
                        for event in news.items:
                            if isinstance(event, SerializedEvent) and _is_told(event, news.open_asks):
                                await self._push(frame(_NAMES[event.event_type], event.payload | ids, topic=topic))
            except RequestError as refusal:
                await self._push(frame("error", {"error": refusal.message, **ids}, topic=topic))
            except ConnectionError:
                raise
            except Exception:
                logger.exception("A client's run could not be followed")
                # Phoenix's word for "join again". An `error` would say that the run had failed.
                await self._push(frame("phx_error", {"error": "The stream broke. Join again.", **ids}, topic=topic))

    async def _push(self, text: str) -> None:
        await self._send({"type": "websocket.send", "text": text})


def _is_told(event: SerializedEvent, open_asks: frozenset[int]) -> bool:
    """A client that heard a closed question would put it to its user again."""
    if event.event_type == "waiting_for_user":
        return event.payload["ask_id"] in open_asks
    return event.event_type in _NAMES
