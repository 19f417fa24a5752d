"""Measures Handrail, alone and beside its peers, and fails if a target is missed."""

import argparse
import signal
import sys
from collections.abc import Callable
from functools import partial

from bench import comparisons, evals, first_token, growth, isolation, live_pages, reports, search, tenants
from bench.conversations import measures as conversations

_SECONDS_A_ROUND = 900


def _number_between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most:,}")
        return int(text)

    return number


def main() -> None:
    measures = {
        "conversations": conversations.against_langgraph,
        "streams": conversations.streams,
        "first-token": first_token.first_token,
        "throughput": comparisons.throughput,
        "lone": comparisons.lone,
        "storage": comparisons.storage,
        "hosted": comparisons.hosted,
        "long-run": growth.long_run,
        "children": growth.children,
        "parked": growth.parked,
        "search": search.search,
        "evals": evals.evals,
        "live-pages": live_pages.live_pages,
        "tenants": tenants.spread,
        "fairness": tenants.fairness,
        "isolation": isolation.isolation,
        "setups": reports.setups,
        "costs": reports.costs,
        "reply": reports.reply,
        "slow-calls": reports.slow_calls,
    }
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument(
        "--rounds", type=_number_between(3, 100), default=3, help="how many figures each median is taken from"
    )
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures), help="the measures to take")
    parser.add_argument("--parked", type=_number_between(1, 10**7), default=100_000, help="how many runs are parked")
    parser.add_argument("--calls", type=_number_between(10**4, 10**7), default=1_000_000, help="for search")
    loads, databases = list(isolation.LOADS), ["sqlite", "postgresql"]
    parser.add_argument("--loads", nargs="+", choices=loads, default=loads, help="for isolation")
    parser.add_argument("--databases", nargs="+", choices=databases, default=databases, help="for isolation")
    given = parser.parse_args()
    measures["parked"] = partial(growth.parked, count=given.parked)
    measures["search"] = partial(search.search, calls=given.calls)
    measures["isolation"] = partial(isolation.isolation, loads=given.loads, databases=given.databases)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # An exception runs the clean-up.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("A measure has hung."))
    missed = 0
    for name in given.only:
        signal.alarm(given.rounds * _SECONDS_A_ROUND)
        print(name, file=sys.stderr)
        for finding in measures[name](given.rounds):
            print(finding, flush=True)
            missed += not finding.is_met
    if missed:
        sys.exit(f"Targets missed: {missed}.")


main()
