"""The channel layer of several nodes: a message to a group reaches its members on every node, through Redis."""

import asyncio
import contextlib
import logging
import secrets

from channels_redis.pubsub import RedisPubSubChannelLayer
from redis.asyncio.connection import parse_url

from handrail_server.dashboard.live.channel_layer import GroupMessage, MemoryChannelLayer

logger = logging.getLogger(__name__)

_MAX_UNSENT = 10_000


class RedisChannelLayer(MemoryChannelLayer):
    """Delivers each group message on this node, and relays it to the other nodes with `channels_redis`.

    A consumer that used `channels_redis` directly would fail as soon as Redis did. Here only `relay` talks to Redis. So
    while Redis is down, sockets stay open and hear their own node at once, and find other nodes' changes by polling.
    """

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._origin = secrets.token_hex(8)
        self._unsent: asyncio.Queue[tuple[str, GroupMessage]] = asyncio.Queue(_MAX_UNSENT)
        self._is_down = False

    async def group_send(self, group: str, message: GroupMessage) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._unsent.put_nowait((group, message))
        await super().group_send(group, message)

    async def relay(self) -> None:
        """Exchanges messages with the other nodes until it is cancelled, and reconnects after any failure."""
        while not _is_cancelled():
            await self._relay_until_failure()
            await asyncio.sleep(1)

    async def _relay_until_failure(self) -> None:
        # With redis-py's default `socket_timeout`, an idle connection fails after five seconds.
        host = {"address": self._url, "socket_connect_timeout": 5, "socket_timeout": 15}
        redis = RedisPubSubChannelLayer([host], prefix="handrail")
        tasks: list[asyncio.Task[None]] = []
        try:
            # Redis publishes across all its databases. Installations that share a server must not hear each other.
            all_nodes = f"relay-{parse_url(self._url).get('db', 0)}"
            channel = await redis.new_channel()
            await redis.group_add(all_nodes, channel)
            self._is_down = False
            tasks = [
                asyncio.create_task(self._publish(redis, all_nodes)),
                asyncio.create_task(self._deliver(redis, channel)),
            ]
            await asyncio.gather(*tasks)
        except Exception as error:
            if not self._is_down:
                logger.warning("Redis is out of reach, so nodes hear of each other's work by polling: %r", error)
            self._is_down = True
        finally:
            for task in tasks:
                task.cancel()
            with contextlib.suppress(Exception):
                await asyncio.wait_for(redis.flush(), 1)
            if tasks:
                await asyncio.wait(tasks, timeout=1)

    async def _publish(self, redis: RedisPubSubChannelLayer, all_nodes: str) -> None:
        while not _is_cancelled():
            batch = [await self._unsent.get()]
            batch += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            await redis.group_send(all_nodes, {"type": "relay.batch", "origin": self._origin, "messages": batch})

    async def _deliver(self, redis: RedisPubSubChannelLayer, channel: str) -> None:
        while not _is_cancelled():
            batch = await redis.receive(channel)
            if batch["origin"] != self._origin:
                for group, message in batch["messages"]:
                    await super().group_send(group, message)


def _is_cancelled() -> bool:
    """`channels_redis` swallows a cancellation that arrives while it connects or cleans up, so the loops must ask."""
    task = asyncio.current_task()
    assert task
    return task.cancelling() > 0
