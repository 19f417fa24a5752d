"""Limits how many streams an end user's tokens have open. Each node counts separately, in memory."""

import threading
from weakref import WeakSet, WeakValueDictionary

from django.conf import settings

from handrail_server.tenants.base.errors import TooManyRequests
from handrail_server.tenants.keys.user_tokens import Token

_lock = threading.Lock()
_by_user: "WeakValueDictionary[tuple[int, str | None], WeakSet[StreamSlot]]" = WeakValueDictionary()


class StreamSlot:
    """Counts as one open stream until it is released, or is dropped with a response that was never sent."""

    def __init__(self, token: Token) -> None:
        """Raises TooManyRequests if the token's user has no slot left. A key that names no user serves many people."""
        with _lock:
            self._slots = _by_user.setdefault((token.tenant.id, token.user), WeakSet())
            if token.user is not None and len(self._slots) >= settings.LIMITS.streams_per_user:
                limit = settings.LIMITS.describe("streams_per_user")
                raise TooManyRequests(f"This user has too many open streams ({limit}). Close one, and try again.")
            self._slots.add(self)

    def release(self) -> None:
        self._slots.discard(self)
