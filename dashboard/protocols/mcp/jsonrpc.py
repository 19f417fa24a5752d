"""JSON-RPC's responses and errors, as MCP sends them over HTTP."""

from typing import Any

from django.http import HttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.api.conventions import errors as rest_errors
from handrail_server.tenants.base.errors import RequestError

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = str | int | None


class RpcError(RequestError):
    """An error for which the protocol has a code. It has the status 200 unless the message itself is malformed."""

    def __init__(self, code: int, message: str, status: int = 200, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.status, self.data = code, status, data


def result_response(id: RequestId, result: dict[str, Any]) -> HttpResponse:
    return HttpResponse(to_json({"jsonrpc": "2.0", "id": id, "result": result}), content_type="application/json")


def error_response(error: RequestError, id: RequestId = None) -> HttpResponse:
    """Any other refusal, such as that of a key, keeps the status and the headers that it has in REST."""
    body: dict[str, Any] = {
        "code": INTERNAL_ERROR if error.status >= 500 else INVALID_REQUEST,
        "message": error.message,
    }
    if isinstance(error, RpcError):
        body |= {"code": error.code} | ({} if error.data is None else {"data": error.data})
    response = rest_errors.error_response(error)
    response.content = to_json({"jsonrpc": "2.0", "id": id, "error": body})
    return response
