"""Many tenants on one node: what they cost, and how much one tenant's queue delays another."""

import itertools
import time
from collections.abc import Iterator, Sequence
from statistics import median

import psycopg

from bench.findings import Finding, interleaved, ratio
from bench.installation import Installation, provider
from bench.processes import new_database

_TENANTS, _TURNS = 200, 10
_QUEUED = 10_000
_TRIES = 3


def spread(rounds: int) -> Iterator[Finding]:
    """Compares 200 runs in one tenant with one run in each of 200 tenants."""
    with (
        new_database() as url,
        Installation(url, shared=True) as handrail,
        psycopg.connect(url, autocommit=True) as database,
    ):
        changes = itertools.count(10**6)

        def provision(slug: str) -> tuple[str, str]:
            handrail.rest.data("/tenants", {"slug": slug})
            return slug, handrail.agent("bench", slug)

        def timed(places: Sequence[tuple[str, str]]) -> float:
            began = time.perf_counter()
            sent = handrail.senders.map(lambda to: handrail.send(to[1], f"turns={_TURNS}", tenant=to[0])[0], places)
            for _ in (run_ids := list(sent)):
                next(handrail.worker_output)
            done = "SELECT count(*) FROM runs_run WHERE id = ANY(%s) AND state = 'completed' AND step = %s"
            while database.execute(done, [run_ids, _TURNS + 1]).fetchall()[0][0] < len(run_ids):
                time.sleep(0.005)
            return len(places) * _TURNS / (time.perf_counter() - began)

        def with_nothing_cached() -> float:
            # Any change of the installation's policy makes every tenant's configuration stale.
            handrail.rest.data("/installation/policy", {"limits": {"max_requests": next(changes)}}, method="PUT")
            return timed(apart)

        together, apart = [provision("one")] * _TENANTS, [provision(f"customer-{each}") for each in range(_TENANTS)]
        timed(together[:10])
        cold, one, many = interleaved(
            rounds, {"cold": with_nothing_cached, "one": lambda: timed(together), "many": lambda: timed(apart)}
        ).values()
    times, basis = ratio(many, one)
    yield Finding(f"Turns/s in {_TENANTS} tenants against one", times, at_least=0.7, basis=basis)
    times, basis = ratio(cold, one)
    yield Finding("The same, with no configuration cached", times, basis=basis)


def fairness(rounds: int) -> Iterator[Finding]:
    """Times one tenant's single run while another has a long queue for the hosted worker. Each call takes a second."""
    with (
        new_database() as url,
        provider() as (address, _),
        Installation(url, shared=True) as handrail,
        psycopg.connect(url, autocommit=True) as database,
    ):
        for slug in ("quiet", "loud"):
            handrail.rest.data("/tenants", {"slug": slug})
        quiet, loud = (handrail.vault_agent("slow", address, slug) for slug in ("quiet", "loud"))

        def one_run() -> float:
            began = time.perf_counter()
            (run_id,) = handrail.send(quiet, "Hello", tenant="quiet")
            while not (run := handrail.rest.data(f"/runs/{run_id}", tenant="quiet"))["ended_at"]:
                time.sleep(0.02)
            assert run["state"] == "completed"
            return time.perf_counter() - began

        def queued() -> int:
            return int(database.execute("SELECT count(*) FROM runs_task WHERE holder_id IS NULL").fetchall()[0][0])

        def allow(most: int | None) -> None:
            model = handrail.rest.data("/models", tenant="loud")[0]["id"]
            handrail.rest.data(f"/models/{model}", {"max_concurrency": most}, "PUT", "loud")

        one_run()
        alone, beside, least = median(one_run() for _ in range(rounds)), [], _QUEUED
        for _ in range(rounds):
            allow(1)  # Otherwise the queue would empty almost as fast as it is filled.
            handrail.send(loud, "Hello", _QUEUED * 3 // 2 - queued(), "loud")
            allow(None)
            # The first try is the hardest, because the other tenant is just then taking all its slots.
            beside += [one_run() for _ in range(_TRIES)]
            least = min(least, queued())
    assert least >= _QUEUED, f"The queue fell to {least} calls."
    basis = f"{median(beside):.2f} and {alone:.2f} s"
    yield Finding(
        f"A run beside {_QUEUED:,} queued calls against alone", median(beside) / alone, at_most=2, basis=basis
    )
    yield Finding(f"The slowest of those {len(beside)}", max(beside) / alone, at_most=2)
