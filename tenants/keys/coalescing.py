"""One query for the threads that want the same thing at once, with no answer older than its question."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.05
"""For the read before, whose connection may have gone silent."""
_SHARED_SECONDS = 0.5
"""For a shared read, whose thread may be waiting for a connection that this one could have at once."""


class CoalescedReads(Generic[T]):
    """Those who ask while a read is under way share the next one. Nothing is kept, so this is no cache."""

    def __init__(self, read: Callable[[str], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._next: dict[str, Future[T]] = {}
        self._under_way: dict[str, Future[T]] = {}

    def __call__(self, key: str) -> T:
        own: Future[T] = Future()
        with self._lock:
            shared, before = self._next.setdefault(key, own), self._under_way.get(key)
        if shared is own:
            if before:
                wait([before], _PATIENCE_SECONDS)
            self._carry_out(key, own)
        elif wait([shared], _SHARED_SECONDS).not_done:
            return self._read(key)
        return shared.result()

    def _carry_out(self, key: str, read: Future[T]) -> None:
        with self._lock:
            self._under_way[key] = self._next.pop(key)
        try:
            read.set_result(self._read(key))
        except BaseException as error:
            read.set_exception(error)
        with self._lock:
            if self._under_way.get(key) is read:
                del self._under_way[key]
