"""Breaks an installation under load, and checks that every promise held."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos import campaign, checker
from tests.chaos.cluster import Cluster
from tests.chaos.drills import Drills
from tests.chaos.faults import COMMIT_CUT, Schedule, available_faults
from tests.chaos.planted import BUGS

_IN_NAMESPACE = "HANDRAIL_TEST_OWN_MOUNTS"


def main():
    parser = argparse.ArgumentParser("chaos", description=__doc__)
    for name, default in (("runs", 5000), ("faults", 210), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--drills", action="store_true", help="time rolling restarts, a kill and a freeze instead")
    mode.add_argument("--sqlite", action="store_true", help="one node, on a small disk that is filled at times")
    parser.add_argument("--plant", choices=BUGS, help="plant a bug, and succeed only if the checker finds it")
    given = parser.parse_args()
    if given.sqlite and _IN_NAMESPACE not in os.environ:
        # In a mount namespace of its own, the campaign can mount a small disk that no other process sees.
        os.environ[_IN_NAMESPACE] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *sys.orig_argv])

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # An exception ends the child processes too.
    folder = Path(tempfile.mkdtemp(prefix="handrail-chaos-"))
    print(f"The logs are in {folder}, which stays if anything fails.", file=sys.stderr)

    def make_faults(provider):
        if given.drills:
            return Drills(cluster, provider)
        return Schedule(
            available_faults(cluster, provider, is_long=given.faults >= 100),
            given.faults,
            given.seed,
            folder / "faults.log",
        )

    with Cluster(folder, sqlite=given.sqlite, planted=given.plant) as cluster:
        evidence, schedule = campaign.run(cluster.start(), 1 if given.drills else given.runs, given.seed, make_faults)
    # A proxy that is told to cut a commit may never see one, so count the cuts that really happened.
    schedule.done[COMMIT_CUT] = (folder / "proxies.log").read_text().count("cut a commit")
    print(*campaign.figures(evidence, +schedule.done), *(schedule.findings if given.drills else ()), sep="\n")
    breaches = checker.breaches(evidence) | (
        {"the_drills": schedule.misses} if given.drills and schedule.misses else {}
    )
    for promise, found in breaches.items():
        print(f"BROKEN {len(found)} times: {promise.replace('_', ' ')}", *found[:5], sep="\n  ")
    if given.plant and BUGS[given.plant][1] not in breaches:
        sys.exit("The checker missed the planted bug.")
    if breaches and not given.plant:
        sys.exit(1)
    print("The checker found the planted bug." if given.plant else "Every promise held.")
    shutil.rmtree(folder)


main()
