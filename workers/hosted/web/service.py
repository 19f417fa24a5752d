"""One attempt at a web tool's call: under a deadline, and with no secret in what comes back."""

import asyncio
import importlib
from concurrent.futures import Executor
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from handrail.calls import ToolError
from handrail.redaction import excerpt
from handrail.text import clean_text
from handrail.wire import Failure, ToolReply, ToolTask
from workers.hosted.addresses import fetch_refusal
from workers.hosted.launch import Network

if TYPE_CHECKING:
    from workers.hosted.outbound import Outbound

SECONDS = 30
MAX_ERROR_CHARS = 2000
PAGES_AT_ONCE = 4


class _Ways(NamedTuple):
    """Apart, because an open connection is not checked again, and an admin's URL may go where a model's may not."""

    fetch: "Outbound"
    search: "Outbound"


class WebService:
    def __init__(self, network: Network, loader: Executor) -> None:
        self._network = network
        self._loader = loader
        self._ways: _Ways | None = None
        self._readers = asyncio.Semaphore(PAGES_AT_ONCE)

    async def serve_tool(self, task: ToolTask) -> ToolReply | Failure:
        try:
            ways = self._ways or await asyncio.get_running_loop().run_in_executor(self._loader, self._load)
            async with asyncio.timeout(SECONDS):
                return ToolReply(clean_text(await self._call(task, ways)))
        except TimeoutError:
            cause = f"{task.tool_name} didn't finish within {SECONDS:g} s."
        except msgspec.ValidationError as error:
            cause = f"The arguments are wrong, so nothing ran. {error}"
        except ToolError as error:
            cause = str(error)
        return Failure(excerpt(cause, MAX_ERROR_CHARS, task.search.secret if task.search else None))

    async def aclose(self) -> None:
        for outbound in self._ways or ():
            await outbound.aclose()

    async def _call(self, task: ToolTask, ways: _Ways) -> str:
        from workers.hosted.web import fetch, search

        if task.tool_name == "web_fetch":
            wanted = msgspec.convert(task.input, fetch.Wanted, strict=False)
            return await fetch.fetch(ways.fetch, wanted, self._readers)
        if task.tool_name != "web_search":
            raise ToolError(f"The hosted worker serves only web and MCP tools, and {task.tool_name!r} is not one.")
        if task.search is None:
            raise ToolError("Web search is not set up. An admin can add a SearXNG or Brave endpoint.")
        return await search.search(ways.search, task.search, msgspec.convert(task.input, search.Query, strict=False))

    def _load(self) -> _Ways:
        """Imports and the system's authorities take a while, for which the event loop must not stand still."""
        from workers.hosted.outbound import Blocked, Outbound

        for module in ("fetch", "search"):
            importlib.import_module(f"workers.hosted.web.{module}")
        try:
            self._ways = self._ways or _Ways(Outbound(self._network, fetch_refusal), Outbound(self._network))
        except Blocked as setting:
            raise ToolError(str(setting)) from None
        return self._ways
