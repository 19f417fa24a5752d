"""`web_search`, by SearXNG's or Brave's API."""

import asyncio
import html
from typing import Annotated, Any, Literal, NamedTuple

import httpx2
from msgspec import Meta, Struct

from handrail.redaction import Redactor
from handrail.text import read_json
from handrail.wire import MIB, SearchEndpoint
from handrail.worker.context import ToolError
from handrail_server.workers.hosted.outbound import Outbound
from handrail_server.workers.hosted.web_tools.http_get import get, status_of

MAX_BYTES = 2 * MIB
ATTEMPTS = 4
LONGEST_PAUSE = 2
"""Brave's plans limit the queries in each second, which a model's parallel calls soon exceed."""

_FRESHNESS = {"day": "pd", "month": "pm", "year": "py"}


class SearchArguments(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(pattern=r"\S")]
    count: Annotated[int, Meta(ge=1, le=20)] = 8
    within: Literal["day", "month", "year"] | None = None


class _Hit(NamedTuple):
    title: str
    url: str
    date: str
    snippet: str


async def search(outbound: Outbound, endpoint: SearchEndpoint, query: SearchArguments) -> str:
    hits = await (_brave if endpoint.provider == "brave" else _searxng)(outbound, endpoint, query)
    usable = [hit for hit in hits if hit.url.startswith(("http://", "https://"))][: query.count]
    # Before the fields are cut, which could leave too little of the secret to be recognised.
    redacted = await asyncio.to_thread(Redactor(endpoint.secret).value, usable)
    text = "\n\n".join(_shown(number, _Hit(*hit)) for number, hit in enumerate(redacted, 1))
    return text or "No results. Try fewer or other words."


async def _searxng(outbound: Outbound, endpoint: SearchEndpoint, query: SearchArguments) -> list[_Hit]:
    url = f"{endpoint.url.rstrip('/').removesuffix('/search')}/search"
    parameters = {"q": query.query, "format": "json"} | ({"time_range": query.within} if query.within else {})
    headers = {"Authorization": f"Bearer {endpoint.secret}"} if endpoint.secret else {}
    response = await _ask(outbound, url, parameters, headers)
    if response.status_code == 403:
        raise ToolError("SearXNG answered 403. Its settings.yml must list json under search.formats.")
    answer = _answer(response)
    if not isinstance(results := answer.get("results"), list):
        raise _no_answer()
    if not results and (silent := answer.get("unresponsive_engines")):
        raise ToolError(f"SearXNG found nothing, and these of its engines didn't answer: {silent}")
    return _hits(results, date="publishedDate", snippet="content")


async def _brave(outbound: Outbound, endpoint: SearchEndpoint, query: SearchArguments) -> list[_Hit]:
    parameters = {"q": query.query, "count": str(query.count), "result_filter": "web", "text_decorations": "false"}
    if query.within:
        parameters["freshness"] = _FRESHNESS[query.within]
    headers = {"X-Subscription-Token": endpoint.secret or "", "Cache-Control": "no-cache"}
    answer = _answer(await _ask(outbound, endpoint.url, parameters, headers))
    if answer.get("type") != "search":
        raise _no_answer()
    results = web.get("results") if isinstance(web := answer.get("web"), dict) else None  # Left out if there are none.
    return _hits(results if isinstance(results, list) else [], date="page_age", snippet="description")


async def _ask(outbound: Outbound, url: str, parameters: dict[str, str], headers: dict[str, str]) -> httpx2.Response:
    try:
        target = httpx2.URL(url, params=parameters)
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"The search endpoint's URL can't be used: {error}") from None
    for attempts_left in reversed(range(ATTEMPTS)):
        async with get(outbound, target, {"Accept": "application/json", **headers}, MAX_BYTES) as response:
            await response.aread()
        if not attempts_left or (pause := _pause(response)) is None:
            break
        await asyncio.sleep(pause)
    return response


def _pause(response: httpx2.Response) -> int | None:
    """The seconds until a rate limit lifts, if that is soon. Brave lists its shortest window first."""
    told = response.headers.get("retry-after") or response.headers.get("x-ratelimit-reset", "").partition(",")[0]
    soon = {str(seconds): seconds for seconds in range(LONGEST_PAUSE + 1)}
    return soon.get(told) if response.status_code == 429 else None


def _answer(response: httpx2.Response) -> dict[str, Any]:
    if response.is_redirect:
        raise ToolError(f"The search endpoint answered {status_of(response)}. Redirects are not followed.")
    text = response.content.decode(errors="replace")
    if not response.is_success:
        raise ToolError(f"The search endpoint answered {status_of(response)}: {text.strip() or 'no reason given'}")
    try:
        answer = read_json(text)
    except ValueError:
        raise _no_answer() from None
    if not isinstance(answer, dict):
        raise _no_answer()
    return answer


def _no_answer() -> ToolError:
    return ToolError("The search endpoint's answer is not a list of results. An admin should check its URL.")


def _hits(results: list[Any], *, date: str, snippet: str) -> list[_Hit]:
    return [
        _Hit(
            html.unescape(_field(result, "title")),
            _field(result, "url"),
            _field(result, date),
            html.unescape(_field(result, snippet)),
        )
        for result in results[:100]
        if isinstance(result, dict)
    ]


def _field(result: dict[str, Any], name: str) -> str:
    return " ".join(value.split()) if isinstance(value := result.get(name), str) else ""


def _shown(number: int, hit: _Hit) -> str:
    date = f" ({hit.date[: len('2026-01-31')]})" if hit.date else ""
    title = f"{number}. {hit.title[:300] or 'Untitled'}{date}"
    return "\n".join(filter(None, (title, hit.url[:2000], hit.snippet[:600])))
