"""`web_fetch`: downloads a URL, and returns its text one part at a time."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import AsyncIterator, Mapping
from subprocess import DEVNULL, PIPE
from typing import Annotated, NamedTuple

import httpx2
from msgspec import Meta, Struct
from w3lib.encoding import html_to_unicode

from handrail.wire import MIB
from handrail.worker.context import ToolError
from handrail_server.workers.hosted.outbound import Outbound
from handrail_server.workers.hosted.web_tools.http_get import get, status_of

MAX_BYTES = 5 * MIB
MAX_REDIRECTS = 10
MAX_URL_CHARS = 8000

_ACCEPT = {"Accept": "text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1"}
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.+|application/(.+\+|x-)?(json|ndjson|jsonl|xml|yaml|toml|javascript|sql|sh)")
_UNSPECIFIED = ("", "application/octet-stream")
"""Media types that don't say what the content is."""
_LOOKS_LIKE_HTML = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)


class FetchArguments(Struct, forbid_unknown_fields=True):
    url: str
    start: Annotated[int, Meta(ge=0)] = 0
    max_chars: Annotated[int, Meta(ge=1)] = 20_000


class _Download(NamedTuple):
    url: httpx2.URL
    media_type: str
    content_type: str
    """The whole header, which may name a charset."""
    body: bytes
    is_whole: bool


async def fetch(
    outbound: Outbound, arguments: FetchArguments, converters: asyncio.Semaphore, follows_redirects: bool
) -> str:
    """`converters` limits how many pages are converted to text at once."""
    async with _open(outbound, arguments.url, _ACCEPT, 2 * MAX_BYTES, follows_redirects) as response:
        download = await _read_body(response)
    text = await asyncio.to_thread(decode, download.body, download.content_type)
    if download.media_type in _UNSPECIFIED and "\0" in text:
        raise _not_text("binary data")
    if download.media_type in _HTML or (download.media_type in _UNSPECIFIED and _LOOKS_LIKE_HTML.match(text)):
        async with converters:
            text = await _convert_html(text, download.url)
    return _requested_part(text, arguments, download.is_whole)


async def read_bytes(outbound: Outbound, url: str, headers: Mapping[str, str], max_bytes: int) -> bytes:
    """The whole body, whatever its type. Raises ToolError, also if it is larger than `max_bytes`."""
    async with _open(outbound, url, headers, max_bytes, follows_redirects=True) as response:
        return await response.aread()


def decode(body: bytes, content_type: str) -> str:
    """Decode a page as a browser would: by its byte order mark, its header, its meta tag, or its content."""
    if "json" in content_type.lower() and "charset" not in content_type.lower():
        content_type += "; charset=utf-8"  # JSON is UTF-8, even if it quotes a page's meta tag.
    _, text = html_to_unicode(content_type, body)
    return text.removesuffix("\ufffd")  # Cutting a download short can split its last character.


def _parse_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
            raise ValueError
    except (httpx2.InvalidURL, ValueError):
        raise ToolError(f"{text[:200]!r} is not an http or https URL, such as https://example.com/page.") from None
    if len(text) > MAX_URL_CHARS:
        raise ToolError(f"The URL is longer than {MAX_URL_CHARS} characters.")
    if url.userinfo:
        # Otherwise https://good.example@evil.example could pass a policy rule that was written for good.example.
        raise ToolError("The URL can't hold a user or password.")
    return url


@contextlib.asynccontextmanager
async def _open(
    outbound: Outbound, address: str, headers: Mapping[str, str], max_bytes: int, follows_redirects: bool
) -> AsyncIterator[httpx2.Response]:
    """Yields the successful response at the end of the redirects, with its body still unread."""
    url = _parse_url(address.strip())
    for _ in range(MAX_REDIRECTS + 1):
        async with get(outbound, url, headers, max_bytes) as response:
            if response.next_request is None:
                if not response.is_success:
                    raise ToolError(f"The server answered {status_of(response)} for {url}")
                yield response
                return
            url = _parse_url(str(response.next_request.url))
        if not follows_redirects:
            raise ToolError(f"Policy checks each URL, so a redirect was not followed. To read on, fetch {url}")
    raise ToolError(f"The URL redirects more than {MAX_REDIRECTS} times.")


async def _read_body(response: httpx2.Response) -> _Download:
    content_type = response.headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type not in _UNSPECIFIED and not _TEXT.fullmatch(media_type):
        raise _not_text(media_type[:100])
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            break
    return _Download(response.url, media_type, content_type, bytes(body[:MAX_BYTES]), len(body) <= MAX_BYTES)


def _not_text(what: str) -> ToolError:
    return ToolError(
        f"The URL gives {what}. web_fetch reads only HTML, plain text, JSON and XML; look for such a version."
    )


async def _convert_html(html: str, url: httpx2.URL) -> str:
    """Convert HTML to text in a child process.

    A crafted page can cost the parser hours or gigabytes, and a thread could not be stopped.
    """
    command = (sys.executable, "-P", "-m", "handrail_server.workers.hosted.web_tools.html_to_text")
    loader_paths = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    environment = {**loader_paths, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
    try:
        text, _ = await process.communicate(f"{url}\n{html}".encode(errors="replace"))
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise ToolError("The page is too complex to be turned into text.")
    return text.decode()


def _requested_part(text: str, arguments: FetchArguments, is_whole: bool) -> str:
    """The requested part of the text, with a note that tells the model how to get the rest."""
    start, end, size = arguments.start, arguments.start + arguments.max_chars, len(text)
    if start and start >= size:
        raise ToolError(f"start is past the end: the text has {size} characters.")
    if end < size:
        return f"{text[start:end]}\n\n[Cut at character {end} of {size}. To read on, call again with start={end}.]"
    if not is_whole:
        return f"{text[start:]}\n\n[Only the first {MAX_BYTES // MIB} MiB were downloaded. The rest can't be read.]"
    return text[start:] or "[The response is empty.]"
