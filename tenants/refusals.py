"""The ways in which Handrail says no. A refusal names its cause, and leaves nothing written."""

from typing import Any


class Refusal(Exception):
    status = 400

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        """Further keys of the REST reply, beside `error`."""


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """Also for what belongs to another tenant: foreign and missing look the same."""

    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422

    def __init__(self, fields: dict[str, list[str]], **details: Any) -> None:
        message = "; ".join(f"{field}: {text}" for field, texts in fields.items() for text in texts)
        super().__init__(message, **details)
        self.fields = fields

    @classmethod
    def field(cls, name: str, text: str, **details: Any) -> "Invalid":
        return cls({name: [text]}, **details)


class TooMany(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503
