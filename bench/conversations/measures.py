"""Model calls per second against LangGraph, and how many streams one node can relay."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from statistics import median, quantiles

from bench.conversations.client import connected
from bench.conversations.pacing import Speed, hold_all
from bench.conversations.provider import CHUNKS_PER_SECOND
from bench.conversations.traffic import Traffic, generate
from bench.findings import Finding, interleaved, ratio
from bench.installation import Installation
from bench.processes import PEERS_PYTHON, Rest, environment, lines, new_database

_MODEL = {"provider": "openai-compatible", "context_tokens": 10**6, "output_tokens": 4096}
_PRICES = {"input_usd_per_mtok": "2.50", "output_usd_per_mtok": "10"}

_STREAM_COUNTS = (20, 30, 40, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 600, 800, 1000)
_STARTS_PER_SECOND = 40
_SETTLING_SECONDS = 1
_MEASURED_SECONDS = 5
_LATE_SECONDS = 0.25


def against_langgraph(rounds: int, traffic: Traffic | None = None) -> Iterator[Finding]:
    with playing(traffic or generate()) as (path, url):
        engines = {"Handrail": partial(_on_handrail, path, url), "LangGraph": partial(_on_langgraph, path, url)}
        (calls, processor), (peers_calls, peers_processor) = (
            zip(*speeds, strict=True) for speeds in interleaved(rounds, engines).values()
        )
    times, basis = ratio(calls, peers_calls)
    yield Finding("Model calls/s in conversations, against LangGraph", times, at_least=4, basis=basis)
    times, basis = ratio(processor, peers_processor)
    yield Finding("The server's processor ms for a call, against LangGraph", times, at_most=0.3, basis=basis)


def streams(rounds: int) -> Iterator[Finding]:
    """The most streams at once whose chunks reach their clients in time, 95 times in 100."""
    with playing(generate()) as (_, url), new_database() as database, Installation(database) as handrail:
        handrail.rest.data("/models", {"name": "paced", "model_id": "paced", "base_url": url, **_MODEL})
        messages = handrail.agent("paced", model="paced")

        def is_in_time(count: int) -> bool:
            lateness = asyncio.run(_lateness(handrail, messages, count))
            print(f"    {count} streams: {lateness:.3f} s", file=sys.stderr)
            return lateness < _LATE_SECONDS

        def most() -> int:
            """A binary search."""
            low, high = 0, len(_STREAM_COUNTS)
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if is_in_time(_STREAM_COUNTS[middle]) else (low, middle)
            return _STREAM_COUNTS[low - 1] if low else 0

        is_in_time(1)  # The first call loads the provider's library.
        counts = interleaved(rounds, {"streams": most})["streams"]
    what = f"Streams of {CHUNKS_PER_SECOND} chunks/s, with 95% under {_LATE_SECONDS * 1000:.0f} ms late"
    yield Finding(what, median(counts), "streams", at_least=375, basis=f"rounds from {min(counts)} to {max(counts)}")


@contextlib.contextmanager
def playing(traffic: Traffic) -> Iterator[tuple[str, str]]:
    """Gives the path of the traffic's file, and the URL of a provider that plays it."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        traffic.save(file.name)
        with lines([sys.executable, "-m", "bench.conversations.provider", file.name], environment("", "")) as printed:
            yield file.name, next(printed).strip()


@contextlib.contextmanager
def holding_conversations(
    url: str, key: str, path: str, provider_url: str
) -> Iterator[Callable[[int], Awaitable[None]]]:
    """Sets up the agent `support` and its worker. Gives a function that holds the conversation of a number."""
    traffic, rest = Traffic.load(path), Rest(url, key)
    worker = [sys.executable, "-m", "bench.conversations.tool_worker", path, url]
    with lines(worker, environment("", ""), stdin=key) as printed:
        next(printed)
        rest.data(
            "/models", {"name": "recorded", "model_id": "recorded", "base_url": provider_url, **_MODEL, **_PRICES}
        )
        definition = {"model": "recorded", "system_prompt": traffic.system_prompt, "tools": list(traffic.tools)}
        agent = rest.data("/agents", {"name": "support", "max_steps": 2000, **definition})
        rest.close_connections()
        messages = f"/agents/{agent['id']}/messages"

        async def converse(number: int) -> None:
            async with connected(url, key) as client:
                for message in traffic.said_by("user", number):
                    run_id = await client.send(messages, content=message["content"], conversation_key=str(number))
                    async for _ in client.follow(run_id):
                        pass

        yield converse


def _on_handrail(path: str, provider_url: str) -> Speed:
    with (
        new_database() as url,
        Installation(url) as handrail,
        holding_conversations(handrail.urls[0], handrail.key, path, provider_url) as converse,
    ):
        speed = asyncio.run(hold_all(Traffic.load(path), converse, handrail.server_seconds))
        handrail.handrail("verify")
        return speed


def _on_langgraph(path: str, provider_url: str) -> Speed:
    with new_database() as url:
        command = [PEERS_PYTHON, "-m", "bench.conversations.on_langgraph", path, provider_url, url]
        return Speed(*json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


async def _lateness(handrail: Installation, messages: str, count: int) -> float:
    """The 95th percentile, in seconds, of the chunks that were due while all streams should have been running.

    A chunk counts as very late if its stream began too late to have it, or if it arrived only with the whole reply.
    """
    first = time.time() + count / _STARTS_PER_SECOND + _SETTLING_SECONDS
    last = first + _MEASURED_SECONDS
    late: list[float] = []

    async def stream(number: int) -> None:
        await asyncio.sleep(number / _STARTS_PER_SECOND)
        async with connected(handrail.urls[0], handrail.key) as client:
            async for events in client.follow(await client.send(messages, content=str(last + _SETTLING_SECONDS))):
                text, now = b"".join(re.findall(rb'event: text_delta\ndata: .*"text":"(.*)"', events)), time.time()
                late.extend(now - due for due in map(float, re.findall(rb"\d{10}\.\d{3}", text)) if first <= due < last)

    await asyncio.gather(*map(stream, range(count)))
    late += [_MEASURED_SECONDS] * (count * _MEASURED_SECONDS * CHUNKS_PER_SECOND - len(late))
    return quantiles(late, n=20)[-1]
