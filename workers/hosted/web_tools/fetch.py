"""`web_fetch`: a URL's text, a part at a time."""

import asyncio
import contextlib
import os
import re
import sys
from subprocess import DEVNULL, PIPE
from typing import Annotated, NamedTuple

import httpx2
from msgspec import Meta, Struct

from handrail.wire import MIB
from handrail.worker.context import ToolError
from handrail_server.workers.hosted.outbound import Outbound
from handrail_server.workers.hosted.web_tools import charsets
from handrail_server.workers.hosted.web_tools.http_get import get, status_of

MAX_BYTES = 5 * MIB
MAX_REDIRECTS = 10
MAX_URL_CHARS = 8000

_ACCEPT = {"Accept": "text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1"}
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.+|application/(.+\+|x-)?(json|ndjson|jsonl|xml|yaml|toml|javascript|sql|sh)")
_UNTOLD = ("", "application/octet-stream")
_LOOKS_LIKE_HTML = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)


class FetchArguments(Struct, forbid_unknown_fields=True):
    url: str
    start: Annotated[int, Meta(ge=0)] = 0
    max_chars: Annotated[int, Meta(ge=1)] = 20_000


class _Download(NamedTuple):
    url: httpx2.URL
    media_type: str
    charset: str | None
    body: bytes
    is_whole: bool


async def fetch(outbound: Outbound, wanted: FetchArguments, readers: asyncio.Semaphore, follows_redirects: bool) -> str:
    download = await _download(outbound, _checked(wanted.url.strip()), follows_redirects)
    may_be_html = download.media_type in _HTML + _UNTOLD
    text = await asyncio.to_thread(charsets.decode, download.body, download.charset, may_be_html)
    if download.media_type in _UNTOLD and "\0" in text:
        raise _not_text("binary data")
    if download.media_type in _HTML or (may_be_html and _LOOKS_LIKE_HTML.match(text)):
        async with readers:
            text = await _readable(text, download.url)
    return _part(text, wanted, download.is_whole)


def _checked(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
            raise ValueError
    except (httpx2.InvalidURL, ValueError):
        raise ToolError(f"{text[:200]!r} is not an http or https URL, such as https://example.com/page.") from None
    if len(text) > MAX_URL_CHARS:
        raise ToolError(f"The URL is longer than {MAX_URL_CHARS} characters.")
    if url.userinfo:  # Or https://good.example@evil.example would pass a rule that was written for good.example.
        raise ToolError("The URL can't hold a user or password.")
    return url


async def _download(outbound: Outbound, url: httpx2.URL, follows_redirects: bool) -> _Download:
    for _ in range(MAX_REDIRECTS + 1):
        async with get(outbound, url, _ACCEPT, 2 * MAX_BYTES) as response:
            if response.next_request is None:
                return await _read(url, response)
            url = _checked(str(response.next_request.url))
        if not follows_redirects:
            raise ToolError(f"Policy checks each URL, so a redirect was not followed. To read on, fetch {url}")
    raise ToolError(f"The URL redirects more than {MAX_REDIRECTS} times.")


async def _read(url: httpx2.URL, response: httpx2.Response) -> _Download:
    if not response.is_success:
        raise ToolError(f"The server answered {status_of(response)} for {url}")
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _UNTOLD and not _TEXT.fullmatch(media_type):
        raise _not_text(media_type[:100])
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            break
    return _Download(url, media_type, response.charset_encoding, bytes(body[:MAX_BYTES]), len(body) <= MAX_BYTES)


def _not_text(what: str) -> ToolError:
    return ToolError(
        f"The URL gives {what}. web_fetch reads only HTML, plain text, JSON and XML; look for such a version."
    )


async def _readable(html: str, url: httpx2.URL) -> str:
    """In a process of its own: a crafted page takes the parser hours or gigabytes, and a thread can't be stopped."""
    command = (sys.executable, "-P", "-m", "handrail_server.workers.hosted.web_tools.html_to_text")
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    reader = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
    try:
        text, _ = await reader.communicate(f"{url}\n{html}".encode(errors="replace"))
    finally:
        with contextlib.suppress(ProcessLookupError):
            reader.kill()
        await reader.wait()
    if reader.returncode:
        raise ToolError("The page is too complex to be turned into text.")
    return text.decode()


def _part(text: str, wanted: FetchArguments, is_whole: bool) -> str:
    start, end, size = wanted.start, wanted.start + wanted.max_chars, len(text)
    if start and start >= size:
        raise ToolError(f"start is past the end: the text has {size} characters.")
    if end < size:
        return f"{text[start:end]}\n\n[Cut at character {end} of {size}. To read on, call again with start={end}.]"
    if not is_whole:
        return f"{text[start:]}\n\n[Only the first {MAX_BYTES // MIB} MiB were downloaded. The rest can't be read.]"
    return text[start:] or "[The response is empty.]"
