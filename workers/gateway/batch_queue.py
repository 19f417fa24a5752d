"""`BatchQueue`: passes items from any thread to one task on the event loop."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class BatchQueue(Generic[T]):
    """Keeps the items in order. A burst of them wakes the event loop only once."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items: deque[T] = deque()
        self._ready = asyncio.Event()
        self._is_woken = False

    def add(self, item: T) -> None:
        self._items.append(item)
        if not self._is_woken:
            self._is_woken = True
            self._loop.call_soon_threadsafe(self._ready.set)

    async def take_all(self) -> list[T]:
        """Waits until there is at least one item."""
        while True:
            await self._ready.wait()
            self._ready.clear()
            self._is_woken = False
            if batch := [self._items.popleft() for _ in range(len(self._items))]:
                return batch
