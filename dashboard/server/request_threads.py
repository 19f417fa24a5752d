"""The threads that run views, and how tenants share them.

A view keeps its thread while it waits: for the writer, a lock, a model that is being tested, or an identity provider.
One tenant's waiting requests must not take every thread. So a tenant gets another thread only while it holds fewer than
are free: alone it can have half of them, the next tenant half of the rest, and so on. Further requests wait on the
event loop, where they need no thread. They are refused if their tenant's queue stops moving.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db import close_old_connections

from handrail_server.dashboard.server.postgresql import connection_quota
from handrail_server.tenants.base.errors import TooManyRequests, Unavailable

T = TypeVar("T")

_CONNECTIONS = 8
"""How many of the 13 pooled PostgreSQL connections one `RequestThreads` may use. The rest stay free for other work."""

_closing_thread = ThreadPoolExecutor(1, "close-response")


class ThreadLease(Executor):
    """One request's thread. All of the request's synchronous code runs on it."""

    def __init__(self, thread: Executor, on_free: Callable[[], None]) -> None:
        self._thread, self._on_free = thread, on_free

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._thread.submit(function, *args, **kwargs)

    async def run_and_release(self, work: Callable[[], T]) -> T:
        """Runs `work` on the thread, and then gives back the thread and its database connection."""
        # If the request is cancelled, the thread is still busy until `work` ends.
        return await asyncio.shield(self._run_last(work))

    def release(self) -> None:
        """Gives back the thread and its database connection, once the thread has finished what it is doing.

        Django closes a download's response later. That is quick, and runs on a thread that all downloads share.
        """
        if self._thread is not _closing_thread:
            self._run_last(lambda: None)

    def _run_last(self, work: Callable[[], T]) -> asyncio.Future[T]:
        def run_and_close() -> T:
            try:
                return work()
            finally:
                close_old_connections()

        thread, self._thread = self._thread, _closing_thread
        finished = asyncio.wrap_future(thread.submit(contextvars.copy_context().run, run_and_close))
        finished.add_done_callback(lambda _: self._on_free())
        return finished


@dataclass
class _Connections:
    free: int = _CONNECTIONS
    changed: threading.Condition = field(default_factory=threading.Condition)


class _ConnectionQuota:
    """One caller's part of the database connections. They are shared by the same rule as the threads."""

    def __init__(self, connections: _Connections) -> None:
        self._connections = connections
        self._held = 0
        self._queue = threading.Semaphore(_CONNECTIONS // 2)  # Keeps a release from waking every waiting thread.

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
    """One caller's running and waiting requests."""

    connections: _ConnectionQuota
    moved_at: float
    """When one of the requests last got a thread, or ended."""
    running: int = 0
    waiting: deque[asyncio.Future[Executor]] = field(default_factory=deque)
    timer: asyncio.TimerHandle | None = None


class RequestThreads:
    """A pool of threads that callers share fairly. Use it only from the event loop."""

    def __init__(self, name: str, count: int, patience_seconds: float) -> None:
        """A caller's waiting requests are refused when its queue has not moved for `patience_seconds`."""
        self._free: list[Executor] = [ThreadPoolExecutor(1, name) for _ in range(count)]
        # Starting a thread blocks the event loop, for milliseconds if the node is busy. But each reserves memory for
        # its stack, so only the half that one caller can lease is started now.
        for thread in self._free[count // 2 :]:
            thread.submit(lambda: None)
        self._patience = patience_seconds
        self._shares: dict[Hashable, _Share] = {}
        self._connections = _Connections()

    @contextlib.asynccontextmanager
    async def lease(self, caller: Hashable) -> AsyncIterator[ThreadLease]:
        """Waits for a thread, and holds it at most until the block ends.

        Raises `TooManyRequests` or `Unavailable`, without entering the block, if no thread comes free.
        """
        if (share := self._shares.get(caller)) is None:
            now = asyncio.get_running_loop().time()
            share = self._shares[caller] = _Share(_ConnectionQuota(self._connections), now)
        if share.running < len(self._free) and not share.waiting:
            thread = self._take_thread(share)
        else:
            thread = await self._wait_for_thread(caller, share)
        lease = ThreadLease(thread, lambda: self._give_back(thread, caller, share))
        token = connection_quota.set(share.connections)
        try:
            yield lease
        finally:
            connection_quota.reset(token)
            lease.release()

    async def _wait_for_thread(self, caller: Hashable, share: _Share) -> Executor:
        turn: asyncio.Future[Executor] = asyncio.get_running_loop().create_future()
        share.waiting.append(turn)
        if share.timer is None:
            self._refuse_if_stuck(caller, share)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self._give_back(turn.result(), caller, share)
            raise

    def _take_thread(self, share: _Share) -> Executor:
        share.running += 1
        share.moved_at = asyncio.get_running_loop().time()
        return self._free.pop()

    def _give_back(self, thread: Executor, caller: Hashable, share: _Share) -> None:
        """Frees the thread, and serves the waiting callers that hold the fewest threads."""
        self._free.append(thread)
        share.running -= 1
        share.moved_at = asyncio.get_running_loop().time()
        while ready := [each for each in self._shares.values() if each.waiting and each.running < len(self._free)]:
            neediest = min(ready, key=lambda each: (each.running, each.moved_at))
            if not (turn := neediest.waiting.popleft()).cancelled():
                turn.set_result(self._take_thread(neediest))
        self._forget_if_idle(caller, share)

    def _refuse_if_stuck(self, caller: Hashable, share: _Share) -> None:
        loop, share.timer = asyncio.get_running_loop(), None
        if share.waiting and (left := share.moved_at + self._patience - loop.time()) > 0:
            share.timer = loop.call_later(left, self._refuse_if_stuck, caller, share)
            return
        while share.waiting:
            if not (turn := share.waiting.popleft()).cancelled():
                turn.set_exception(_busy_error(share))
        self._forget_if_idle(caller, share)

    def _forget_if_idle(self, caller: Hashable, share: _Share) -> None:
        if not (share.running or share.waiting):
            if share.timer:
                share.timer.cancel()
            del self._shares[caller]


def _busy_error(share: _Share) -> TooManyRequests | Unavailable:
    advice = "Nothing was done. Try again shortly."
    if share.running:
        return TooManyRequests(f"Too many earlier requests of yours are still waiting. {advice}")
    return Unavailable(f"The server is busy with other requests. {advice}")
