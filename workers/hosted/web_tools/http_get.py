"""One GET, whose failures are worded for the model that asked for it."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import httpx2

from handrail.worker.context import ToolError
from handrail_server.workers.hosted.outbound import Blocked, Outbound

USER_AGENT = "Mozilla/5.0 (compatible; Handrail)"


@contextlib.asynccontextmanager
async def get(
    outbound: Outbound, url: httpx2.URL, headers: Mapping[str, str], max_bytes: int
) -> AsyncIterator[httpx2.Response]:
    """The response, with its body still unread. No redirect is followed."""
    try:
        async with outbound.client(max_bytes).stream(
            "GET", url, headers={"User-Agent": USER_AGENT, **headers}
        ) as reply:
            yield reply
    except Blocked as block:
        raise ToolError(str(block)) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(
            f"The request to {url.raw_host.decode()} failed: {str(error) or type(error).__name__}"
        ) from None


def status_of(response: httpx2.Response) -> str:
    return f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
