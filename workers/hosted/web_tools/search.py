"""`web_search`, with one adapter function for each search engine in `handrail.providers`."""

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
MAX_RETRY_DELAY = 2
"""The longest wait, in seconds, before retrying a 429. A model's parallel calls soon exceed Brave's rate limit."""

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
    hits = await ADAPTERS[endpoint.provider](outbound, endpoint, query)
    usable = [hit for hit in hits if hit.url.startswith(("http://", "https://"))][: query.count]
    # Redact before shortening the fields. A secret that was cut in half would not be recognised.
    redacted = await asyncio.to_thread(Redactor(endpoint.secret).value, usable)
    text = "\n\n".join(_format_hit(number, _Hit(*hit)) for number, hit in enumerate(redacted, 1))
    return text or "No results. Try fewer or other words."


async def _searxng(outbound: Outbound, endpoint: SearchEndpoint, query: SearchArguments) -> list[_Hit]:
    url = f"{endpoint.url.rstrip('/').removesuffix('/search')}/search"
    parameters = {"q": query.query, "format": "json"} | ({"time_range": query.within} if query.within else {})
    headers = {"Authorization": f"Bearer {endpoint.secret}"} if endpoint.secret else {}
    response = await _get_with_retries(outbound, url, parameters, headers)
    if response.status_code == 403:
        raise ToolError("SearXNG answered 403. Its settings.yml must list json under search.formats.")
    answer = _parse_answer(response)
    if not isinstance(results := answer.get("results"), list):
        raise _not_results_error()
    if not results and (silent := answer.get("unresponsive_engines")):
        raise ToolError(f"SearXNG found nothing, and these of its engines didn't answer: {silent}")
    return _parse_hits(results, date="publishedDate", snippet="content")


async def _brave(outbound: Outbound, endpoint: SearchEndpoint, query: SearchArguments) -> list[_Hit]:
    parameters = {"q": query.query, "count": str(query.count), "result_filter": "web", "text_decorations": "false"}
    if query.within:
        parameters["freshness"] = _FRESHNESS[query.within]
    headers = {"X-Subscription-Token": endpoint.secret or "", "Cache-Control": "no-cache"}
    answer = _parse_answer(await _get_with_retries(outbound, endpoint.url, parameters, headers))
    if answer.get("type") != "search":
        raise _not_results_error()
    results = web.get("results") if isinstance(web := answer.get("web"), dict) else None  # Absent if nothing was found.
    return _parse_hits(results if isinstance(results, list) else [], date="page_age", snippet="description")


ADAPTERS = {"searxng": _searxng, "brave": _brave}


async def _get_with_retries(
    outbound: Outbound, url: str, parameters: dict[str, str], headers: dict[str, str]
) -> httpx2.Response:
    """GET `url`, and retry if a rate limit is about to lift."""
    try:
        target = httpx2.URL(url, params=parameters)
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"The search endpoint's URL can't be used: {error}") from None
    for attempts_left in reversed(range(ATTEMPTS)):
        async with get(outbound, target, {"Accept": "application/json", **headers}, MAX_BYTES) as response:
            await response.aread()
        if not attempts_left or (pause := _retry_delay(response)) is None:
            break
        await asyncio.sleep(pause)
    return response


def _retry_delay(response: httpx2.Response) -> int | None:
    """The seconds until the rate limit lifts, or None if that is too long. Brave lists its shortest window first."""
    header = response.headers.get("retry-after") or response.headers.get("x-ratelimit-reset", "").partition(",")[0]
    soon = {str(seconds): seconds for seconds in range(MAX_RETRY_DELAY + 1)}
    return soon.get(header) if response.status_code == 429 else None


def _parse_answer(response: httpx2.Response) -> dict[str, Any]:
    if response.is_redirect:
        raise ToolError(f"The search endpoint answered {status_of(response)}. Redirects are not followed.")
    text = response.content.decode(errors="replace")
    if not response.is_success:
        raise ToolError(f"The search endpoint answered {status_of(response)}: {text.strip() or 'no reason given'}")
    try:
        answer = read_json(text)
    except ValueError:
        raise _not_results_error() from None
    if not isinstance(answer, dict):
        raise _not_results_error()
    return answer


def _not_results_error() -> ToolError:
    return ToolError("The search endpoint's answer is not a list of results. An admin should check its URL.")


def _parse_hits(results: list[Any], *, date: str, snippet: str) -> list[_Hit]:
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


def _format_hit(number: int, hit: _Hit) -> str:
    date = f" ({hit.date[: len('2026-01-31')]})" if hit.date else ""
    title = f"{number}. {hit.title[:300] or 'Untitled'}{date}"
    return "\n".join(filter(None, (title, hit.url[:2000], hit.snippet[:600])))
