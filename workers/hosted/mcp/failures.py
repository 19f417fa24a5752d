"""Explains why an MCP server gave no result, and decides whether the tool may have run anyway."""

import httpx2
import pydantic
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError

from handrail.mcp_errors import is_refusal
from handrail.wire import Failure, McpEndpoint
from handrail_server.workers.hosted.mcp.http_client import Progress, Stopped

_REJECTED_UNPROCESSED = (401, 402, 403, 404, 405, 406, 407, 413, 415, 429, 431)
"""HTTP statuses that a server sends before it acts on a request."""
_ADVICE = {
    401: "Check its credential and auth_header.",
    403: "Check its credential and auth_header.",
    404: "Check that the URL is its streamable HTTP endpoint, which often ends in /mcp.",
    405: "Check that the URL is its streamable HTTP endpoint, which often ends in /mcp.",
}


class HandshakeFailed(Exception):
    """A session could not be opened. Every task that was waiting for the session gets the same cause."""

    def __init__(self, cause: BaseException, status: int) -> None:
        self.cause, self.status = cause, status


def failure_of(error: Exception, progress: Progress, server: McpEndpoint, *, is_call: bool) -> Failure:
    cause, status = (error.cause, error.status) if isinstance(error, HandshakeFailed) else (error, progress.status)
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, ConnectionClosedError):
        cause = cause.__cause__ or cause
    was_refused = status in _REJECTED_UNPROCESSED or (
        isinstance(cause, MCPError) and is_refusal(cause.code, cause.message)
    )
    may_have_run = progress.call_was_sent and not was_refused
    what, detail = _describe(cause, status, server)
    verdict = "The call may have run." if may_have_run else "The call did not run."
    # The verdict comes before the detail, because a long message is cut at the end.
    sentences = (f"The MCP server '{server.name}' {what}.", verdict if is_call else "", detail)
    return Failure(" ".join(filter(None, sentences)), may_have_run=may_have_run)


def _describe(error: BaseException, status: int, server: McpEndpoint) -> tuple[str, str]:
    """What the server did, as the end of a sentence, and any further detail."""
    if isinstance(error, TimeoutError):
        return f"didn't answer within {server.timeout_seconds:g} s", ""
    if isinstance(error, Stopped):
        return "can't be used", str(error)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return "can't be reached", str(error) or "Connecting timed out."
    if isinstance(error, httpx2.RequestError | ConnectionClosedError):
        return "cut the connection", str(error)
    if status >= 400:
        return f"answered HTTP {status}", _ADVICE.get(status, error.message if isinstance(error, MCPError) else "")
    if isinstance(error, MCPError):
        return "gave no result", error.message
    if isinstance(error, pydantic.ValidationError):
        fault = error.errors()[0]
        return "broke the protocol", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    return "gave no result", f"{type(error).__name__}: {error}"
