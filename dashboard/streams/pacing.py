"""Sending no faster than the reader takes. Daphne's `send` never waits, and buffers without limit."""

import asyncio
import time
from functools import partial
from typing import cast

from handrail_server.workers.gateway.socket import Message, Send

PATIENCE = 60.0
"""Seconds that a reader has to empty a full buffer."""
_GLANCE = 0.02


def paced(send: Send) -> Send:
    """A `send` that waits for room. It cuts off a reader that has stalled, and then raises ConnectionError."""
    # ASGI has no word for a full buffer. Daphne binds its protocol to `send`, and Twisted's transport knows.
    transport = cast("partial[object]", send).args[0].transport

    async def send_when_free(message: Message) -> None:
        deadline = time.monotonic() + PATIENCE
        while transport.producerPaused and transport.connected:
            if time.monotonic() >= deadline:
                transport.abortConnection()  # A polite close would wait behind what is buffered.
                raise ConnectionAbortedError("The reader has stalled.")
            await asyncio.sleep(_GLANCE)
        await send(message)

    return send_when_free
