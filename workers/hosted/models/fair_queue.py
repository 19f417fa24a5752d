"""Starts model calls one at a time, taking tenants in turn.

Starting a call costs milliseconds of CPU. If one tenant started a thousand at once, each pass of the event loop would
take seconds, and another tenant's single call needs dozens of passes. So calls wait here, where the order is fair.
"""

import asyncio
from collections import deque

_PASSES = 4
"""Passes of the event loop between two starts. They take no time when nothing else is ready to run."""


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._releaser: asyncio.Task[None] | None = None

    async def wait_for_turn(self, tenant: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(turn)
        if self._releaser is None or self._releaser.done():
            self._releaser = asyncio.create_task(self._release_in_turn())
        await turn

    async def _release_in_turn(self) -> None:
        while self._waiting:
            tenant = next(iter(self._waiting))
            queue = self._waiting.pop(tenant)
            if not (turn := queue.popleft()).cancelled():
                turn.set_result(None)
            if queue:
                self._waiting[tenant] = queue
            for _ in range(_PASSES):
                await asyncio.sleep(0)
