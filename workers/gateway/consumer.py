"""The base class of Handrail's Channels consumers."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any
from urllib.parse import parse_qs

from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import Error

from handrail.text import clean_text
from handrail_server.tenants.base.errors import TooManyRequests, Unavailable

logger = logging.getLogger(__name__)


class SocketConsumer(AsyncWebsocketConsumer):
    """A consumer whose tasks and group memberships end with it, even if it fails or is cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self._tasks: set[asyncio.Task[None]] = set()
        self._joined: set[str] = set()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await self._receive_all(scope, receive, send)
        finally:
            for task in self._tasks:
                task.cancel()
            await self.set_groups(set())
            await self.clean_up()

    async def _receive_all(self, scope: Any, receive: Any, send: Any) -> None:
        """Channels starts a task for each message, so that it can wait for the socket and the channel layer at once.

        A consumer without a channel layer saves that time.
        """
        if self.channel_layer_alias:
            await super().__call__(scope, receive, send)
            return
        self.scope, self.base_send = scope, send
        with contextlib.suppress(StopConsumer):
            while True:
                await self.dispatch(await receive())

    async def dispatch(self, message: dict[str, Any]) -> None:
        """Calls the message's handler.

        Channels would first close old database connections, on one thread that all consumers share. Our consumers
        query only through `run_in_thread`, which does that itself. A message with no handler is ignored, because during
        an upgrade it may come from a newer node.
        """
        if handler := getattr(self, get_handler_name(message), None):
            await handler(message)

    async def clean_up(self) -> None:
        """Called last. Unlike `disconnect`, it is also called after a failure."""

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work` beside the handlers, until it returns or the consumer ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def set_groups(self, groups: set[str]) -> bool:
        """Makes the consumer a member of exactly these groups. Returns whether it joined a new one."""
        before, self._joined = self._joined, groups
        for group in before - groups:
            await self.channel_layer.group_discard(group, self.channel_name)
        for group in groups - before:
            await self.channel_layer.group_add(group, self.channel_name)
        return not groups <= before

    def query_parameter(self, name: str) -> str:
        return clean_text(parse_qs(self.scope["query_string"].decode()).get(name, [""])[0])

    async def refuse_for_now(self, cause: TooManyRequests | Error) -> None:
        """Refuses the handshake with 429 or 503. A plain `close` gives 403, after which clients don't try again."""
        if isinstance(cause, Error):
            logger.warning("The database failed a socket's handshake: %s", cause)
        error = Unavailable("The database is busy or out of reach. Try again.") if isinstance(cause, Error) else cause
        # `status` is not part of ASGI. dashboard/server/daphne_limits.py acts on it.
        message: Any = {"type": "websocket.close", "status": error.status, "reason": error.message}
        await self.base_send(message)
