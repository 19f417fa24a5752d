"""Downloads the pictures that a request gives by their web address.

The address is not passed on to the provider: a local one would fetch it from inside the private network.
"""

import asyncio
import time

from django.conf import settings

from handrail.worker.context import ToolError
from handrail_server.runs.completions.request import InlineFile
from handrail_server.tenants.base.errors import Invalid
from handrail_server.workers.hosted.address_guard import Address, AllowPrivate, Scope, scope_of
from handrail_server.workers.hosted.config import NetworkConfig

_SECONDS = 20
_ACCEPT = {"Accept": "image/png, image/jpeg, image/webp, image/gif, */*;q=0.1"}


class PictureDownloads:
    """The downloads of one request. They share one deadline, and may be as large together as a request's body."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}
        self._seconds_left: float = _SECONDS

    def content_of(self, picture: InlineFile) -> bytes:
        """Blocks the request's thread."""
        if picture.url not in self._contents:
            began, max_bytes = time.monotonic(), settings.LIMITS.body_bytes - sum(map(len, self._contents.values()))
            try:
                self._contents[picture.url] = asyncio.run(_download(picture.url, max_bytes, self._seconds_left))
            except ToolError as error:
                raise Invalid.field(picture.param, f"can't be downloaded. {error}") from None
            except TimeoutError:
                raise Invalid.field(picture.param, f"can't be downloaded within {_SECONDS} seconds") from None
            self._seconds_left -= time.monotonic() - began
        return self._contents[picture.url]


async def _download(url: str, max_bytes: int, seconds: float) -> bytes:
    # Imported here, so that the server starts without the HTTP libraries.
    from handrail_server.workers.hosted.outbound import Outbound
    from handrail_server.workers.hosted.web_tools.fetch import read_bytes

    outbound = Outbound(NetworkConfig(proxy=settings.OUTBOUND_PROXY, ca_bundle=settings.CA_BUNDLE), _public_only)
    try:
        async with asyncio.timeout(seconds):
            return await read_bytes(outbound, url, _ACCEPT, max_bytes)
    finally:
        await outbound.aclose()


def _public_only(host: str, address: Address, _: AllowPrivate) -> str | None:
    """The address may come from any end user, so no setting opens a private host to it."""
    if scope_of(address) is Scope.PUBLIC:
        return None
    return f"{host} is not a public address. Send the picture as a `data:` URL."
