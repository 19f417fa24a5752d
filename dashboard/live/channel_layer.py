"""The channel layer of a single node, and a way to receive from its groups outside a consumer."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

from channels.layers import InMemoryChannelLayer, get_channel_layer

GroupMessage = dict[str, Any]

_CLEAN_SECONDS = 1.0


class MemoryChannelLayer(InMemoryChannelLayer):
    """Channels' in-memory layer, set up for thousands of sockets that stay open for weeks.

    Use it only on the server's event loop. A message that is sent from another thread arrives up to a second late.
    """

    _cleaned_at = 0.0

    def __init__(self) -> None:
        super().__init__(capacity=1000)  # By default, a socket would lose messages once 100 are waiting.

    async def group_send(self, group: str, message: GroupMessage) -> None:
        if group in self.groups:  # Most runs have nobody watching.
            await super().group_send(group, message)

    def _clean_expired(self) -> None:
        """Drops the unread messages of sockets that have gone. Nothing else expires.

        Channels would remove a socket from its groups after a day, or when one message has waited a minute. It would
        also scan every socket at each send and receive, so a message to n sockets would cost n² steps.
        """
        if time.monotonic() > self._cleaned_at + _CLEAN_SECONDS:
            self._cleaned_at = time.monotonic()
            members = set().union(*self.groups.values())
            self.channels = {name: queue for name, queue in self.channels.items() if name in members or queue.empty()}


def channel_layer() -> MemoryChannelLayer:
    layer = get_channel_layer()
    assert isinstance(layer, MemoryChannelLayer)
    return layer


@contextlib.asynccontextmanager
async def subscribed(groups: Collection[str], on_message: Callable[[GroupMessage], None]) -> AsyncIterator[None]:
    """Calls `on_message` with each message to the groups, for as long as the block runs."""
    layer = channel_layer()
    channel = await layer.new_channel()

    async def receive() -> None:
        while True:
            on_message(await layer.receive(channel))

    for group in groups:
        await layer.group_add(group, channel)
    receiving = asyncio.create_task(receive())
    try:
        yield
    finally:
        receiving.cancel()
        for group in groups:
            await layer.group_discard(group, channel)
