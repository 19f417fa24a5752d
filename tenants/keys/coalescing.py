"""Request coalescing: threads that want the same value at the same time share one database query."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")

_PREVIOUS_READ_SECONDS = 0.05
"""How long a read waits for the previous one to end. That read's connection may have stopped responding."""
_SHARED_READ_SECONDS = 0.5
"""How long a thread waits for a shared read before it reads by itself. The reader may be waiting for a connection."""


class CoalescedReads(Generic[T]):
    """Wraps a function that reads by key. Threads that call while a read is running share the next read.

    They don't share the running read, because it began before they asked and may be out of date. No result is cached.
    """

    def __init__(self, read: Callable[[str], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._next: dict[str, Future[T]] = {}
        self._running: dict[str, Future[T]] = {}

    def __call__(self, key: str) -> T:
        own: Future[T] = Future()
        with self._lock:
            shared, previous = self._next.setdefault(key, own), self._running.get(key)
        if shared is own:
            if previous:
                wait([previous], _PREVIOUS_READ_SECONDS)
            self._run(key, own)
        elif wait([shared], _SHARED_READ_SECONDS).not_done:
            return self._read(key)
        return shared.result()

    def _run(self, key: str, read: Future[T]) -> None:
        with self._lock:
            self._running[key] = self._next.pop(key)
        try:
            read.set_result(self._read(key))
        except BaseException as error:
            read.set_exception(error)
        with self._lock:
            if self._running.get(key) is read:
                del self._running[key]
