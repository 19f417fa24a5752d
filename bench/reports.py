"""Figures that are only reported, because they have no target."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from statistics import median, quantiles

import psycopg

from bench.findings import Finding, interleaved, medians
from bench.installation import Installation, provider
from bench.processes import new_database, processor_seconds
from bench.workload import Workload

_IN_FLIGHT = 1000


def setups(rounds: int) -> Iterator[Finding]:
    """Turns per second on SQLite, on PostgreSQL with one node, and with two nodes."""

    def speed(*, sqlite: bool = False, nodes: int = 1) -> float:
        with (
            new_database() as url,
            _redis() if nodes > 1 else contextlib.nullcontext("") as redis_url,
            Installation("" if sqlite else url, nodes=nodes, redis_url=redis_url) as handrail,
        ):
            return handrail.measure(Workload(), handrail.agent("bench")).turns_per_second

    contenders = {"SQLite": lambda: speed(sqlite=True), "one node": speed, "two nodes": lambda: speed(nodes=2)}
    for name, figure in zip(contenders, medians(rounds, contenders), strict=True):
        yield Finding(f"On {name}", figure, "turns/s")


def costs(rounds: int) -> Iterator[Finding]:
    """The processor time of a turn under load. PostgreSQL must run on this machine."""
    with new_database() as url, Installation(url) as handrail, psycopg.connect(url, autocommit=True) as database:
        messages, workload = handrail.agent("bench"), Workload(500)

        def databases_seconds() -> dict[int, float]:
            seconds = {}
            for (pid,) in database.execute("SELECT pid FROM pg_stat_activity"):
                with contextlib.suppress(FileNotFoundError):  # The process has just ended.
                    seconds[pid] = processor_seconds(pid)
            return seconds

        def figures() -> tuple[float, float, float]:
            node, before = handrail.processor_seconds(), databases_seconds()
            speed = handrail.measure(workload, messages).turns_per_second
            postgres = sum(seconds - before.get(pid, 0) for pid, seconds in databases_seconds().items())
            ms_a_turn = 1000 / ((workload.runs + workload.warm_up_runs) * workload.turns)
            return (handrail.processor_seconds() - node) * ms_a_turn, postgres * ms_a_turn, speed

        name = "ms of the node, of PostgreSQL, and turns/s"
        node, postgres, speed = map(median, zip(*interleaved(rounds, {name: figures})[name], strict=True))
    yield Finding("The node's processor time for a turn", node, "ms", basis=f"at {speed:.0f} turns/s")
    yield Finding("PostgreSQL's processor time for a turn", postgres, "ms")


def reply(rounds: int) -> Iterator[Finding]:
    """The time from posting a person's answer until the worker has the next model request."""
    with new_database() as url, Installation(url) as handrail:
        messages, took = handrail.agent("asker", policy={}), []
        for _ in range(rounds * 50):
            (run_id,) = handrail.send(messages, "turns=0")
            handrail.wait_until_stored()
            began = time.time()
            handrail.rest.data(f"/runs/{run_id}/reply", {"answer": "Yes"})
            took.append((json.loads(next(handrail.worker_output))[0] - began) * 1000)
    yield Finding(
        "From a reply to the next model request", median(took), "ms", basis=f"95% in {quantiles(took, n=20)[-1]:.1f}"
    )


def slow_calls(rounds: int) -> Iterator[Finding]:
    """Time and memory with 1,000 model calls in flight. It uses two tenants, because one may not fill the hosted
    worker.
    """
    with new_database() as url, provider() as (address, printed), Installation(url, shared=True) as handrail:
        slugs = [handrail.rest.data("/tenants", {"slug": slug})["slug"] for slug in ("north", "south")]
        agents = {slug: handrail.vault_agent("held", address, slug) for slug in slugs}

        def together(count: int) -> tuple[float, float, float]:
            began = time.perf_counter()
            for slug, messages in agents.items():
                handrail.send(messages, f"together={count}", count // len(agents), slug)
            next(printed)
            out, memory = time.perf_counter(), handrail.memory_mb()
            for slug in slugs:
                while handrail.rest.data("/runs?status=running&limit=1", tenant=slug):
                    time.sleep(0.05)
                assert not handrail.rest.data("/runs?status=failed&limit=1", tenant=slug)
            return out - began, time.perf_counter() - out - 1, memory

        idle = together(2)[2]
        results = interleaved(rounds, {"calls": lambda: together(_IN_FLIGHT)})["calls"]
    out, back, memory = map(median, zip(*results, strict=True))
    yield Finding(f"From {_IN_FLIGHT:,} messages to as many calls in flight", out, "s")
    yield Finding("From all their replies at once to the last run's end", back, "s")
    yield Finding("Memory of the node and its hosted worker meanwhile", memory, "MB", basis=f"idle {idle:.0f}")


@contextlib.contextmanager
def _redis() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--port", "0", "--unixsocket", f"{folder}/redis", "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                yield f"unix://{folder}/redis"
            finally:
                process.kill()
