"""What a client raises. Each error carries the server's own words."""

from collections.abc import Mapping
from typing import Any

from handrail.client.records import Run


class HandrailError(Exception):
    """`status` is the HTTP status, if the server answered, and `details` whatever it sent beside the cause."""

    def __init__(self, message: str, status: int | None = None, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = dict(details or {})


class Unauthorized(HandrailError):
    """The key is unknown or revoked."""


class Forbidden(HandrailError):
    """The key's role doesn't allow it."""


class NotFound(HandrailError):
    """The key's tenant has no such thing."""


class Conflict(HandrailError):
    """The conversation is busy, the ask was decided, the run has ended, or someone else has saved a change."""


class Invalid(HandrailError):
    @property
    def fields(self) -> dict[str, list[str]]:
        """What is wrong with each field."""
        return dict(self.details.get("fields", {}))


class Unavailable(HandrailError):
    """The server stayed busy or out of reach. The request may have taken effect all the same."""


class WaitTimeout(HandrailError, TimeoutError):
    """The run goes on. `run` is how it last stood."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run
