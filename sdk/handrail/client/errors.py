"""The exceptions that the clients raise. Each has the server's own message, if the server answered."""

from collections.abc import Mapping
from typing import Any

from handrail.client.records import Run


class HandrailError(Exception):
    """The base class of all errors from a client.

    `status` is the HTTP status, or None if the server didn't answer. `details` has the other keys of the server's
    reply.
    """

    def __init__(self, message: str, status: int | None = None, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = dict(details or {})


class Unauthorized(HandrailError):
    """The API key is unknown or has been revoked (401)."""


class Forbidden(HandrailError):
    """The key's role doesn't allow the request, or the tenant is suspended (403)."""


class NotFound(HandrailError):
    """The object doesn't exist in the key's tenant (404)."""


class Conflict(HandrailError):
    """The request conflicts with the current state (409 or 412).

    For example, the conversation is busy, the ask was already decided, the run has ended, or someone else saved a
    change.
    """


class Invalid(HandrailError):
    """The request has a wrong value, or is too large (422 or 413)."""

    @property
    def fields(self) -> dict[str, list[str]]:
        """The error messages for each field, by the field's name."""
        return dict(self.details.get("fields", {}))


class Unavailable(HandrailError):
    """The server stayed busy or unreachable through all retries. The request may still have taken effect."""


class WaitTimeout(HandrailError, TimeoutError):
    """`wait` reached its timeout. The run continues, and `run` is its latest state."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run
