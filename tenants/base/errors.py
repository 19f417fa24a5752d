"""The ways in which Handrail says no. A refusal names its cause, and leaves nothing written."""

from typing import Any


class RequestError(Exception):
    status = 400

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        """Further keys of the REST reply, beside `error`."""


class Unauthorized(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    """Also for what belongs to another tenant: foreign and missing look the same."""

    status = 404


class Conflict(RequestError):
    status = 409


class TooLarge(RequestError):
    status = 413


class Invalid(RequestError):
    status = 422

    def __init__(self, fields: dict[str, list[str]], **details: Any) -> None:
        message = "; ".join(f"{field}: {text}" for field, texts in fields.items() for text in texts)
        super().__init__(message, **details)
        self.fields = fields

    @classmethod
    def field(cls, name: str, text: str, **details: Any) -> "Invalid":
        return cls({name: [text]}, **details)


class TooManyRequests(RequestError):
    status = 429


class Unavailable(RequestError):
    status = 503
