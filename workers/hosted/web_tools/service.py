"""Serves web tool calls. Each is one attempt under a deadline, and the search key is redacted from any error."""

import asyncio

import msgspec

from handrail.redaction import redacted_excerpt
from handrail.text import clean_text
from handrail.wire import Failure, ToolReply, ToolTask
from handrail.worker.context import ToolError
from handrail_server.workers.hosted.address_guard import check_fetch_address
from handrail_server.workers.hosted.config import BadSetting
from handrail_server.workers.hosted.lazy_loader import LazyLoader

SECONDS = 30
MAX_ERROR_CHARS = 2000
PAGES_AT_ONCE = 4


class WebService:
    def __init__(self, loader: LazyLoader) -> None:
        self._loader = loader
        self._converters = asyncio.Semaphore(PAGES_AT_ONCE)

    async def serve_tool(self, task: ToolTask) -> ToolReply | Failure:
        try:
            return ToolReply(clean_text(await self._call(task)))
        except TimeoutError:
            cause = f"{task.tool_name} didn't finish within {SECONDS:g} s."
        except msgspec.ValidationError as error:
            cause = f"The arguments are wrong, so nothing ran. {error}"
        except (ToolError, BadSetting) as error:
            cause = str(error)
        return Failure(redacted_excerpt(cause, MAX_ERROR_CHARS, task.search.secret if task.search else None))

    async def _call(self, task: ToolTask) -> str:
        if task.tool_name == "web_fetch":
            outbound = await self._loader.load("web_tools.fetch", check_fetch_address)
            from handrail_server.workers.hosted.web_tools.fetch import FetchArguments, fetch

            arguments = msgspec.convert(task.input, FetchArguments, strict=False)
            work = fetch(outbound, arguments, self._converters, task.follows_redirects)
        elif task.tool_name != "web_search":
            raise ToolError(f"The hosted worker serves only web and MCP tools, and {task.tool_name!r} is not one.")
        elif task.search is None:
            raise ToolError("Web search is not set up. An admin can add a SearXNG or Brave endpoint.")
        else:
            outbound = await self._loader.load("web_tools.search")
            from handrail_server.workers.hosted.web_tools.search import SearchArguments, search

            work = search(outbound, task.search, msgspec.convert(task.input, SearchArguments, strict=False))
        async with asyncio.timeout(SECONDS):
            return await work
