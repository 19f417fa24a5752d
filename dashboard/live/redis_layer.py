"""Carrying hints between nodes, through Redis. Without it, or while it is down, nodes find their work by polling."""

import asyncio
import contextlib
import logging
import secrets

import msgspec
from channels_redis.pubsub import RedisPubSubChannelLayer
from redis.asyncio.connection import parse_url

from handrail.wire import to_json
from handrail_server.tenants.base import pubsub

logger = logging.getLogger(__name__)

_MAX_UNSENT = 1000
_read_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode
_read_hint = msgspec.json.Decoder(pubsub.Message).decode


class Relay:
    def __init__(self, redis_url: str, deliver: pubsub.Subscriber = pubsub.publish) -> None:
        self._deliver = deliver
        self._url = redis_url
        self._origin = secrets.token_hex(8)
        self._unsent: asyncio.Queue[pubsub.Message] = asyncio.Queue(_MAX_UNSENT)
        self._foreign: pubsub.Message | None = None
        self._is_down = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def hear(hint: pubsub.Message) -> None:
            if hint is not self._foreign:
                loop.call_soon_threadsafe(self._offer, hint)

        stop_listening = pubsub.subscribe(None, hear)
        try:
            while not _is_cancelled():
                await self._use_one_connection()
                await asyncio.sleep(1)
        finally:
            stop_listening()

    def _offer(self, hint: pubsub.Message) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._unsent.put_nowait(hint)

    async def _use_one_connection(self) -> None:
        host = {"address": self._url, "socket_connect_timeout": 5, "socket_timeout": 15}
        layer = RedisPubSubChannelLayer([host], prefix="handrail")
        both: list[asyncio.Task[None]] = []
        try:
            # Redis publishes across its databases, so installations that have one each would hear each other's text.
            group = f"hints-{parse_url(self._url).get('db', 0)}"
            channel = await layer.new_channel()
            await layer.group_add(group, channel)
            self._is_down = False
            both = [
                asyncio.create_task(self._publish(layer, group)),
                asyncio.create_task(self._subscribe(layer, channel)),
            ]
            await asyncio.gather(*both)
        except Exception as error:
            if not self._is_down:
                logger.warning("Redis is out of reach, so nodes hear of each other's work by polling: %r", error)
            self._is_down = True
        finally:
            for task in both:
                task.cancel()
            with contextlib.suppress(Exception):
                await asyncio.wait_for(layer.flush(), 1)
            if both:
                await asyncio.wait(both, timeout=1)

    async def _publish(self, layer: RedisPubSubChannelLayer, group: str) -> None:
        while not _is_cancelled():
            batch = [await self._unsent.get()]
            batch += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            await layer.group_send(group, {"type": "hints", "origin": self._origin, "hints": to_json(batch)})

    async def _subscribe(self, layer: RedisPubSubChannelLayer, channel: str) -> None:
        while not _is_cancelled():
            message = await layer.receive(channel)
            if message["origin"] != self._origin:
                for each in _read_batch(message["hints"]):
                    try:
                        hint = _read_hint(each)
                    except msgspec.ValidationError:
                        continue  # During an upgrade, a newer node may speak of what this one doesn't know.
                    self._foreign = hint  # So that it isn't published again.
                    self._deliver(hint)


def _is_cancelled() -> bool:
    """The layer swallows a cancellation that reaches it while it connects or cleans up, so it has to be asked for."""
    task = asyncio.current_task()
    assert task
    return task.cancelling() > 0
