"""One attempt at an MCP task: never retried, and with no secret in what comes back."""

import asyncio
import importlib
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from handrail.redaction import MARK, excerpt
from handrail.wire import Failure, ToolReply, ToolTask
from workers.hosted.launch import Network

if TYPE_CHECKING:
    from workers.hosted.outbound import Outbound

MAX_ERROR_CHARS = 4000
_TELLING_SECRET = 8
"""A shorter one may well occur in an honest result."""


class McpService:
    def __init__(self, network: Network, loader: Executor) -> None:
        self._network = network
        self._loader = loader
        self._outbound: Outbound | None = None

    async def serve_tool(self, task: ToolTask) -> ToolReply | Failure:
        if (server := task.mcp_server) is None:
            return Failure(f"The hosted worker serves only MCP tools, and {task.tool_name!r} is not one.")
        if (outbound := self._outbound) is None:
            loaded = await asyncio.get_running_loop().run_in_executor(self._loader, self._load)
            if isinstance(loaded, Failure):
                return loaded
            outbound = loaded
        from workers.hosted.mcp.requests import call_tool, list_tools

        outcome = await (call_tool(outbound, server, task) if task.tool_name else list_tools(outbound, server))
        if isinstance(outcome, Failure):
            return Failure(excerpt(outcome.error, MAX_ERROR_CHARS, server.secret))
        if isinstance(outcome.result, str) and server.secret and len(server.secret) >= _TELLING_SECRET:
            return ToolReply(outcome.result.replace(server.secret, MARK))  # `redact` is too slow for megabytes.
        return outcome

    def _load(self) -> "Outbound | Failure":
        """Import `mcp`. That takes seconds, for which the event loop must not stand still."""
        from workers.hosted.outbound import Blocked, Outbound

        importlib.import_module("workers.hosted.mcp.requests")
        try:
            self._outbound = self._outbound or Outbound(self._network)
        except Blocked as setting:
            return Failure(str(setting))
        return self._outbound
