"""How often one key, or one hook's address, may be used. Each node counts for itself, in memory."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from handrail_server.tenants.base.errors import NotFound, RequestError, TooManyRequests, Unauthorized
from handrail_server.tenants.base.tokens import digest

BURST_SECONDS = 5
"""A secret that has rested may spend so many seconds' worth of requests at once."""

_SECOND = 1_000_000_000
_FEW = 1024


class RateLimiter:
    """A token bucket for each secret, kept as the time at which it will be full again.

    Only a secret that proved real gets one, and a full one is as good as none. So guesses take no memory, and no bucket
    that matters is ever dropped.
    """

    def __init__(self, whose: str, unknown: type[RequestError]) -> None:
        self._whose, self._unknown = whose, unknown
        self._lock = threading.Lock()
        self._full_at: dict[str, int] = {}
        self._sweep_at = _FEW

    def __len__(self) -> int:
        return len(self._full_at)

    @contextmanager
    def count_request(self, secret: str) -> Iterator[None]:
        """Around the work that looks the secret up, which a refused request never reaches."""
        name = digest(secret)
        if self._spend_if_known(name):
            yield
            return
        try:
            yield
        except RequestError as refusal:
            if not isinstance(refusal, self._unknown):
                self._spend_first(name)
            raise
        self._spend_first(name)

    def _spend_if_known(self, name: str) -> bool:
        with self._lock:
            now = time.monotonic_ns()
            if (full_at := self._full_at.get(name, now)) <= now:
                return False
            if full_at + _cost() - now > BURST_SECONDS * _SECOND:
                limit = settings.LIMITS.describe("requests_per_second")
                raise TooManyRequests(f"{self._whose} is over its rate of requests ({limit}). Try again in a second.")
            self._full_at[name] = full_at + _cost()
            return True

    def _spend_first(self, name: str) -> None:
        with self._lock:
            now = time.monotonic_ns()
            # Many first requests may come together. They run up no debt, so that a second's wait is always enough.
            self._full_at[name] = min(max(self._full_at.get(name, now), now) + _cost(), now + BURST_SECONDS * _SECOND)
            if len(self._full_at) >= self._sweep_at:
                self._full_at = {other: full_at for other, full_at in self._full_at.items() if full_at > now}
                self._sweep_at = max(_FEW, 2 * len(self._full_at))


def _cost() -> int:
    return _SECOND // int(settings.LIMITS.requests_per_second)


FOR_KEYS = RateLimiter("This key", unknown=Unauthorized)
FOR_HOOKS = RateLimiter("This hook", unknown=NotFound)
