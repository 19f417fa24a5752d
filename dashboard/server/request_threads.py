"""The threads that run views, and how they are shared.

A view holds its thread while it waits: for the writer, a lock, a model that is being tested, or an identity provider.
So that no tenant's waiting requests can take every thread, a tenant gets another only while it holds fewer than are
free. Alone, it can have half of them. The next tenant can have half of the rest, and so on. Requests beyond that wait
on the event loop, where they cost no thread, and are refused if their tenant's queue stops moving.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from django.db import connection

from handrail_server.tenants.base.errors import TooManyRequests, Unavailable

T = TypeVar("T")

_CONNECTIONS = 8
"""Of PostgreSQL's pool of 13, for each set of threads. The rest is left for the other sets, sockets and chores."""


@dataclass
class _Connections:
    free: int = _CONNECTIONS
    changed: threading.Condition = field(default_factory=threading.Condition)


class _ConnectionQuota:
    """One caller's part of a set's connections, shared by the same rule as the threads."""

    def __init__(self, connections: _Connections) -> None:
        self._connections = connections
        self._held = 0
        self._queue = threading.Semaphore(_CONNECTIONS // 2)  # So that a release wakes only a few threads.

    def acquire(self, timeout: float) -> bool:
        if not self._queue.acquire(timeout=timeout):
            return False
        with self._connections.changed:
            if self._connections.changed.wait_for(lambda: self._held < self._connections.free, timeout):
                self._held += 1
                self._connections.free -= 1
                return True
        self._queue.release()
        return False

    def release(self) -> None:
        with self._connections.changed:
            self._held -= 1
            self._connections.free += 1
            self._connections.changed.notify_all()
        self._queue.release()


@dataclass
class _Share:
    """One caller's requests."""

    connections: _ConnectionQuota
    moved_at: float
    """When one of them last got a thread, or ended."""
    running: int = 0
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    timer: asyncio.TimerHandle | None = None


class ViewThreads:
    """Use it only from the event loop."""

    def __init__(self, name: str, count: int, patience_seconds: float) -> None:
        self._executor = ThreadPoolExecutor(count, name)
        self._free = count
        self._patience = patience_seconds
        self._shares: dict[Hashable, _Share] = {}
        self._connections = _Connections()

    async def run(self, caller: Hashable, work: Callable[[], T]) -> T:
        """Raises `TooManyRequests` or `Unavailable`, without having begun the work, if no thread comes free for it."""
        loop = asyncio.get_running_loop()
        if (share := self._shares.get(caller)) is None:
            share = self._shares[caller] = _Share(_ConnectionQuota(self._connections), loop.time())
        if share.running < self._free and not share.waiting:
            self._take_thread(share)
        else:
            await self._wait_for_thread(caller, share)
        done = loop.run_in_executor(self._executor, self._within_quota, share, work)
        done.add_done_callback(lambda _: self._give_back_thread(caller, share))
        return await asyncio.shield(done)  # A client that hangs up doesn't end the work, so the thread stays taken.

    def _within_quota(self, share: _Share, work: Callable[[], T]) -> T:
        connection.quota = share.connections  # type: ignore[attr-defined]
        return work()

    async def _wait_for_thread(self, caller: Hashable, share: _Share) -> None:
        turn = asyncio.get_running_loop().create_future()
        share.waiting.append(turn)
        if share.timer is None:
            self._refuse_if_stuck(caller, share)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self._give_back_thread(caller, share)
            raise

    def _take_thread(self, share: _Share) -> None:
        self._free -= 1
        share.running += 1
        share.moved_at = asyncio.get_running_loop().time()

    def _give_back_thread(self, caller: Hashable, share: _Share) -> None:
        self._free += 1
        share.running -= 1
        share.moved_at = asyncio.get_running_loop().time()
        while ready := [each for each in self._shares.values() if each.waiting and each.running < self._free]:
            neediest = min(ready, key=lambda each: (each.running, each.moved_at))
            if not (turn := neediest.waiting.popleft()).cancelled():
                self._take_thread(neediest)
                turn.set_result(None)
        self._forget_if_idle(caller, share)

    def _refuse_if_stuck(self, caller: Hashable, share: _Share) -> None:
        loop, share.timer = asyncio.get_running_loop(), None
        if share.waiting and (left := share.moved_at + self._patience - loop.time()) > 0:
            share.timer = loop.call_later(left, self._refuse_if_stuck, caller, share)
            return
        while share.waiting:
            if not (turn := share.waiting.popleft()).cancelled():
                turn.set_exception(_refusal(share))
        self._forget_if_idle(caller, share)

    def _forget_if_idle(self, caller: Hashable, share: _Share) -> None:
        if not (share.running or share.waiting):
            if share.timer:
                share.timer.cancel()
            del self._shares[caller]


def _refusal(share: _Share) -> TooManyRequests | Unavailable:
    if share.running:
        return TooManyRequests(
            "Too many earlier requests of yours are still waiting. Nothing was done. Try again shortly."
        )
    return Unavailable("The server is busy with other requests. Nothing was done. Try again shortly.")
