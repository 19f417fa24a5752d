"""Checks that the cost of a turn doesn't grow with a run's length, its number of children, or the number of parked
runs.
"""

import itertools
import json
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from bench import parked_runs
from bench.findings import Finding, interleaved, ratio
from bench.installation import Installation
from bench.processes import new_database
from bench.workload import Workload

_AROUND = 10
"""The time of a turn is the median over this many turns before and after it."""


def long_run(rounds: int) -> Iterator[Finding]:
    with new_database() as url, Installation(url) as handrail:
        handrail.lift_request_limit()
        messages = handrail.agent("timed")

        def turns() -> tuple[float, ...]:
            handrail.send(messages, f"turns={1000 + _AROUND}")
            took = [(end - began) * 1000 for began, end in itertools.pairwise(json.loads(next(handrail.worker_output)))]
            return tuple(median(took[turn - _AROUND : turn + _AROUND]) for turn in (10, 1000))

        handrail.measure(Workload(), handrail.agent("warm-up"))
        early, late = zip(*interleaved(rounds, {"ms": turns})["ms"], strict=True)
    times, basis = ratio(late, early)
    yield Finding("The node's ms for turn 1,000 against turn 10", times, at_most=1.5, basis=basis)


def children(rounds: int) -> Iterator[Finding]:
    with new_database() as url, Installation(url) as handrail:
        handrail.lift_request_limit()
        handrail.agent("child", policy={"subagents": {"mode": "disabled"}})
        messages = handrail.agent("parent", policy={})

        def ms_per_child(size: int) -> float:
            began = time.perf_counter()
            (run_id,) = handrail.send(messages, f"children={size}")
            for _ in range(size):
                next(handrail.worker_output)
            handrail.wait_until_stored()
            seconds = time.perf_counter() - began
            assert [run["state"] for run in handrail.rest.data(f"/runs/{run_id}/tree")] == ["completed"] * (size + 1)
            return seconds * 1000 / size

        ms_per_child(50)
        few, many = interleaved(
            rounds, {f"{size} children": partial(ms_per_child, size) for size in (50, 500)}
        ).values()
    times, basis = ratio(many, few)
    yield Finding("A child's ms among 500 against 50", times, at_most=1.5, basis=basis)


def parked(rounds: int, count: int = 100_000) -> Iterator[Finding]:
    def figures(url: str) -> tuple[float, float, float]:
        with Installation(url) as handrail:
            speed = handrail.measure(Workload(300), handrail.agent(f"bench-{time.time_ns()}")).turns_per_second
            return handrail.memory_mb(), handrail.start_seconds, speed

    with new_database() as empty, new_database() as full:
        parked_runs.park(empty, 0)
        parked_runs.park(full, count)
        outcomes = interleaved(rounds, {"none": partial(figures, empty), "parked": partial(figures, full)})
    none, many = (zip(*results, strict=True) for results in outcomes.values())
    bounds = ({"at_most": 1.15}, {"at_most": 1.15}, {"at_least": 0.85})
    for name, without, beside, bound in zip(
        ("MB of memory", "Seconds to start", "Turns/s"), none, many, bounds, strict=True
    ):
        times, basis = ratio(beside, without)
        yield Finding(f"{name} with {count:,} parked runs against none", times, basis=basis, **bound)
