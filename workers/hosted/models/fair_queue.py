"""Beginning calls one at a time, tenants in turn.

A call costs milliseconds of processor time. Were a tenant's thousand to begin at once, every pass of the event loop
would take seconds, and another tenant's one call needs dozens of passes. So the queue forms here, where it is fair.
"""

import asyncio
from collections import deque

_PASSES = 4
"""Of the event loop, between two beginnings. They take no time while nothing else is ready to run."""


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._turning: asyncio.Task[None] | None = None

    async def wait_for_turn(self, tenant: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(turn)
        if self._turning is None or self._turning.done():
            self._turning = asyncio.create_task(self._turn())
        await turn

    async def _turn(self) -> None:
        while self._waiting:
            tenant = next(iter(self._waiting))
            line = self._waiting.pop(tenant)
            if not (turn := line.popleft()).cancelled():
                turn.set_result(None)
            if line:
                self._waiting[tenant] = line
            for _ in range(_PASSES):
                await asyncio.sleep(0)
