"""Checks that an eval finds exactly the changes that were made, and that its cost is linear in its number of runs."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench.conversations.measures import holding_conversations, playing
from bench.conversations.provider import altered_model
from bench.conversations.traffic import Traffic, generate
from bench.findings import Finding, interleaved, ratio
from bench.installation import Installation
from bench.processes import Rest, new_database

_POLL_SECONDS = 0.1


def evals(rounds: int, traffic: Traffic | None = None, runs: int = 1000, altered: int = 10) -> Iterator[Finding]:
    traffic = traffic or generate()
    with playing(traffic) as (path, provider_url), new_database() as url:
        with Installation(url) as handrail:
            record(handrail.urls[0], handrail.key, path, provider_url)
            yield from accuracy(handrail.rest, traffic, provider_url, altered)
            recorded = sorted(_all(handrail.rest, "/runs"), key=lambda run: (run["conversation_id"], run["id"]))
            ids = [run["id"] for run in recorded][:runs]
        assert len(ids) == runs, f"The conversations have only {len(ids)} runs."

        def figures(chosen: list[int]) -> tuple[float, float]:
            """Seconds, and the highest MB. Each eval has a new node, whose memory no earlier work has grown."""
            with Installation(url) as handrail:
                _replay(handrail.rest, ids[:5])
                began, memory = time.perf_counter(), [handrail.memory_mb()]
                eval = _replay(handrail.rest, chosen, lambda: memory.append(handrail.memory_mb()))
                assert eval["totals"]["same"] == len(chosen), eval
                return time.perf_counter() - began, max(memory)

        # Both take whole conversations, so their histories are about equally long.
        sizes = {"few": partial(figures, ids[: runs // 10]), "many": partial(figures, ids)}
        few, many = (zip(*results, strict=True) for results in interleaved(rounds, sizes).values())
    for name, small, large, bound in zip(("Seconds", "MB of memory"), few, many, (12, 1.15), strict=True):
        times, basis = ratio(large, small)
        yield Finding(f"{name} for an eval of {runs:,} runs against {runs // 10}", times, at_most=bound, basis=basis)


def record(url: str, key: str, path: str, provider_url: str) -> None:
    """Holds all conversations of the traffic's file with the agent `support`."""

    async def hold() -> None:
        waiting = iter(range(len(Traffic.load(path).conversations)))

        async def one_after_another() -> None:
            for number in waiting:
                await converse(number)

        await asyncio.gather(*(one_after_another() for _ in range(10)))

    with holding_conversations(url, key, path, provider_url) as converse:
        asyncio.run(hold())


def accuracy(rest: Rest, traffic: Traffic, provider_url: str, count: int) -> Iterator[Finding]:
    """Replays the recorded conversations as they were, and then with one call changed in `count` of them."""
    runs = defaultdict(list)
    for run in sorted(_all(rest, "/runs"), key=lambda run: run["id"]):
        runs[run["conversation_id"]].append(run)
    by_number = {int(each[0]["input"]["user_message"].split()[0].removeprefix("#")): each for each in runs.values()}
    assert len(by_number) == len(traffic.conversations)
    with_calls = [number for number in sorted(by_number) if traffic.said_by("tool", number)]
    altered = with_calls[:: len(with_calls) // count][:count]
    model = {"provider": "openai-compatible", "context_tokens": 10**6, "output_tokens": 4096, "base_url": provider_url}
    rest.data("/models", {"name": "altered", "model_id": altered_model(altered), **model})
    for name, numbers in (("recorded", []), ("altered", altered)):
        expected = {run["id"]: "same" for each in by_number.values() for run in each}
        for number in numbers:
            roles = [message["role"] for message in traffic.conversations[number]]
            expected[by_number[number][roles[: roles.index("tool")].count("user") - 1]["id"]] = "changed"
        eval = _replay(rest, {"limit": 10_000}, model=name)
        found = {case["run_id"]: case["outcome"] for case in _all(rest, f"/evals/{eval['id']}/cases")}
        right = sum(found.get(id) == outcome for id, outcome in expected.items())
        basis = "{same:,} same, {changed} changed, {error} in error".format_map(eval["totals"])
        what = f"Right outcomes with a call changed in {len(numbers)} conversations"
        yield Finding(what, 100 * right / max(len(expected), len(found)), "%", at_least=100, basis=basis)


def _replay(rest: Rest, runs: object, meanwhile: Callable[[], None] = lambda: None, **changes: str) -> Any:
    eval = rest.data("/evals", {"agent": "support", "runs": runs, "changes": changes})
    while eval["status"] == "running":
        time.sleep(_POLL_SECONDS)
        meanwhile()
        eval = rest.data(f"/evals/{eval['id']}")
    assert eval["status"] == "completed", eval
    return eval


def _all(rest: Rest, path: str) -> Iterator[Any]:
    cursor = ""
    while cursor is not None:
        page = rest(f"/api/v1{path}?limit=500{cursor and f'&cursor={cursor}'}")
        yield from page["data"]
        cursor = page["meta"]["next_cursor"]
