"""Times the recovery from one fault at a time, under the campaign's load: rolling restarts, a kill and a freeze."""

import collections
import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import faults, scripts
from tests.chaos.rest_client import Rest
from tests.chaos.users import BUDGETED, set_up
from tests.support.waiting import until

TAKEOVER_SECONDS = 15
HOLD_UP_SECONDS = 5
"""The longest that a run on a healthy node may take beside a frozen node, which keeps its locks for twice as long."""
_ROUNDS = 3
_FROZEN_SECONDS = 12
_CALLS_OUT = f"""
    SELECT r.id, r.last_sequence FROM runs_task t JOIN runs_run r ON r.id = t.run_id
    JOIN tenants_tenant ON tenants_tenant.id = t.tenant_id
    WHERE t.kind = 'model' AND t.holder_id IS NOT NULL AND slug <> '{BUDGETED}'
"""
_LOCKS = "SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '0.3 s'"


class Drills(ThreadPoolExecutor):
    def __init__(self, cluster, provider):
        super().__init__(1)
        self._cluster, self._provider = cluster, provider
        self.done, self.findings, self.misses = collections.Counter(), [], []
        self.runs_ended = 0
        self._future = self.submit(self._drill)

    def is_over(self):
        return self._future.done() and not self._future.result()

    def _drill(self):
        until(lambda: self.runs_ended > 100, 120)
        self._restart_in_turn()
        taken = max(self._kill(self._cluster.nodes[turn % 2]) for turn in range(_ROUNDS))
        self._report(f"A killed node's model calls were all answered after {taken:.1f} s", taken <= TAKEOVER_SECONDS)
        self._freeze(*self._cluster.nodes)

    def _report(self, finding, is_met):
        (self.findings if is_met else self.misses).append(finding)

    def _restart_in_turn(self):
        for node in self._cluster.nodes * _ROUNDS:
            with faults.stopped(node):
                self.done["node restarted"] += 1
            time.sleep(2)
        lost = self._cluster.rows("SELECT 1 FROM runs_event WHERE type = 'task_lost' AND data NOT LIKE '%unsent%'")
        self._report(f"{_ROUNDS} rolling restarts lost {len(lost)} calls", not lost)

    def _kill(self, node):
        """Kills a node, and returns the seconds until every model call that was in flight has its reply."""

        def is_answered(run):
            later = f"run_id = {run['id']} AND sequence > {run['last_sequence']}"
            endings = "'llm_response', 'run_cancelled', 'run_failed'"
            return self._cluster.rows(f"SELECT 1 FROM runs_event WHERE {later} AND type IN ({endings})")

        with self._provider.troubled("stalls"):
            time.sleep(2)
        began = time.monotonic()
        with faults.killed(node):
            for run in self._cluster.rows(_CALLS_OUT):
                until(lambda run=run: time.sleep(0.05) or is_answered(run), 60)
            self.done["node killed"] += 1
            return time.monotonic() - began

    def _freeze(self, victim, healthy):
        rest = Rest([healthy], self._cluster.owner_key)
        agent = set_up(rest, self._provider, "bystander")

        def longest_run(seconds):
            end, longest = time.monotonic() + seconds, 0
            while (began := time.monotonic()) < end:
                message = {"content": scripts.one_reply(f"p{random.getrandbits(48)}")}
                path = f"/runs/{rest.data('bystander', 'POST', f'/agents/{agent}/messages', message)['run_id']}"
                until(lambda path=path: time.sleep(0.05) or rest.data("bystander", "GET", path)["ended_at"], 60)
                longest = max(longest, time.monotonic() - began)
            return longest

        frozen = []
        while len(frozen) < _ROUNDS:
            time.sleep(random.uniform(0.1, 0.3))
            with victim.frozen():
                time.sleep(0.4)
                if self._cluster.rows(_LOCKS):  # Only a node frozen inside a transaction can block others.
                    frozen.append(longest_run(_FROZEN_SECONDS))
                    self.done["node frozen"] += 1
        usual = longest_run(_FROZEN_SECONDS)
        finding = (
            f"Beside a node frozen with locks, the slowest run took {max(frozen):.1f} s, and without {usual:.1f} s"
        )
        self._report(finding, max(frozen) <= HOLD_UP_SECONDS)
