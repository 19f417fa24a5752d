"""The expected errors that an action raises when it refuses a request.

REST routes turn them into responses with the HTTP status given here. Pages and commands show their message. A message
says what is wrong and what to do. An action that raises one of these errors has written nothing.
"""

from typing import Any


class RequestError(Exception):
    """The base class, which is also raised for a malformed request."""

    status = 400

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        """Extra keys for the REST response, next to `error`."""


class Unauthorized(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    """Also raised for another tenant's rows, so that a caller can't tell whether they exist."""

    status = 404


class Conflict(RequestError):
    status = 409


class TooLarge(RequestError):
    status = 413


class Invalid(RequestError):
    """Input that failed validation. `fields` has the messages for each field, by its dotted path."""

    status = 422

    def __init__(self, fields: dict[str, list[str]], **details: Any) -> None:
        message = "; ".join(f"{field}: {text}" for field, texts in fields.items() for text in texts)
        super().__init__(message, **details)
        self.fields = fields

    @classmethod
    def field(cls, name: str, text: str, **details: Any) -> "Invalid":
        """An error about a single field."""
        return cls({name: [text]}, **details)

    def under(self, path: str) -> "Invalid":
        """The same errors, for input that is nested at `path` in a larger request."""
        return Invalid({f"{path}.{key}": texts for key, texts in self.fields.items()})


class TooManyRequests(RequestError):
    status = 429


class Unavailable(RequestError):
    """The server can't do this now. The same request may succeed later."""

    status = 503
