"""Which paths belong to a protocol, and how each protocol words an error.

The server needs both before any view runs: these paths skip the pages' middleware, and a request can be refused for
its size or for lack of a thread.
"""

from collections.abc import Callable

from django.http import HttpResponse

from handrail_server.dashboard.api.conventions import errors as rest_errors
from handrail_server.dashboard.protocols.ag_ui import errors as ag_ui_errors
from handrail_server.dashboard.protocols.mcp import jsonrpc
from handrail_server.dashboard.protocols.openai import errors as openai_errors
from handrail_server.tenants.base.errors import RequestError

ErrorPresenter = Callable[[RequestError], HttpResponse]

_ERROR_PRESENTERS: dict[str, ErrorPresenter] = {
    "openai": openai_errors.error_response,
    "ag-ui": ag_ui_errors.error_response,
    "mcp": jsonrpc.error_response,
}
"""By the first segment of the path."""


def is_protocol_path(path: str) -> bool:
    return _first_segment(path) in _ERROR_PRESENTERS


def error_response(path: str, error: RequestError) -> HttpResponse:
    """The error in the shape of the path's protocol. Any other path gets the shape of REST."""
    return _ERROR_PRESENTERS.get(_first_segment(path), rest_errors.error_response)(error)


def _first_segment(path: str) -> str:
    return path[1:].partition("/")[0]
