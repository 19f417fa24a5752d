"""The errors of a completion that a program may want to tell apart."""

from typing import Any

from handrail_server.tenants.base.errors import RequestError


class CompletionError(RequestError):
    """An error with a `code` for programs. Sending the same request again at once would not help."""

    def __init__(self, code: str, message: str, status: int = 400, param: str | None = None, **details: Any) -> None:
        super().__init__(message, **details)
        self.code, self.status, self.param = code, status, param


def unsupported(param: str, why: str) -> CompletionError:
    """Refuses, by name, a part of a request that can't be honoured."""
    return CompletionError("unsupported_parameter", f"`{param}` is not supported. {why}", param=param)
