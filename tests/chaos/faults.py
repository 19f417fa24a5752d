"""The kinds of fault, and a seeded schedule of them. Faults with different victims may overlap."""

import collections
import contextlib
import os
import random
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

COMMIT_CUT = "commit's answer lost"
_UNTIL_GIVEN_UP = 90
_GAP_SECONDS = (0, 3)
_RUNS_BETWEEN = (0, 0, 10, 30)
"""How many runs must end before the next fault. This makes faults hit work in progress, however slow the machine is."""
_SECONDS = (0.2, 1, 2, 4, 7, 13)
"""How long a fault lasts. The longest is longer than a lease."""


@contextlib.contextmanager
def _down(process, end):
    assert process.is_alive, f"{process.name} ended by itself, with status {process.popen.returncode}"
    end()
    try:
        yield
    finally:
        process.start()
        if hasattr(process, "wait_until_ready"):
            process.wait_until_ready()


def killed(process):
    return _down(process, process.kill)


def stopped(process, number=signal.SIGTERM):
    def stop():
        assert (status := process.end(number)) == 0, f"{process.name} ended with status {status}"

    return _down(process, stop)


def _at_work(cluster, worker):
    """Waits up to 20 seconds for the worker to be in the middle of a payment, and returns the worker."""
    deadline = time.monotonic() + 20
    with open(cluster.ledger) as ledger:
        ledger.seek(0, os.SEEK_END)
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if re.search(rf'"pay".*"pid": {worker.popen.pid}, "seconds": 3', ledger.read()):
                break
    return worker


@contextlib.contextmanager
def _given_up_on(worker):
    """Freezes a worker for so long that the node gives up on it."""
    with worker.frozen():
        time.sleep(_UNTIL_GIVEN_UP)
        yield


def _without_hosted_worker(node):
    for pid in subprocess.run(["pgrep", "-P", str(node.popen.pid)], capture_output=True).stdout.split():
        os.kill(int(pid), signal.SIGKILL)
    return contextlib.nullcontext()


def available_faults(cluster, provider, *, is_long):
    """By name, each fault's weight, its possible victims, and a function of a victim that gives a context manager.

    The fault lasts as long as that context.
    """

    def proxies(command):
        return lambda port: contextlib.nullcontext(cluster.command_proxy(command, port))

    @contextlib.contextmanager
    def silent(port):
        cluster.command_proxy("hold", port)
        yield
        cluster.command_proxy("release", port)

    faults = {
        "node killed": (3, cluster.nodes, killed),
        "node restarted": (1, cluster.nodes, stopped),
        "worker killed": (3, cluster.workers, lambda worker: killed(_at_work(cluster, worker))),
        "hosted worker killed": (1, cluster.nodes, _without_hosted_worker),
        "worker's socket silent": (1, cluster.worker_proxies, silent),
        "worker frozen": (2, cluster.workers, lambda worker: worker.frozen()),
        "worker's socket cut": (3, cluster.worker_proxies, proxies("cut")),
        "provider errors": (1, [provider], lambda _: provider.troubled("errors")),
        "provider stalls": (1, [provider], lambda _: provider.troubled("stalls")),
    }
    if is_long:
        faults["worker frozen until given up"] = (0, cluster.workers, lambda w: _given_up_on(_at_work(cluster, w)))
    if not cluster.postgres:
        return faults | {"disk full": (3, ["disk"], lambda _: cluster.full_disk())}
    return faults | {
        "node frozen": (3, cluster.nodes, lambda node: node.frozen()),
        "PostgreSQL crashed": (1, [cluster.postgres], killed),
        "PostgreSQL restarted": (1, [cluster.postgres], lambda postgres: stopped(postgres, signal.SIGINT)),
        "Redis killed": (1, [cluster.redis], killed),
        "Redis frozen": (1, [cluster.redis], lambda redis: redis.frozen()),
        "database sockets cut": (2, cluster.database_proxies, proxies("cut")),
        "database sockets silent": (1, cluster.database_proxies, silent),
        COMMIT_CUT: (2, cluster.database_proxies, proxies("cut-commit")),
    }


class Schedule(ThreadPoolExecutor):
    """Causes `count` faults. Every kind comes once before any comes twice, so that a short campaign has them all."""

    def __init__(self, faults, count, seed, log):
        super().__init__(16)
        self._faults, self._log = faults, log
        self._dice = dice = random.Random(seed)
        weighted = dice.choices(list(faults), [weight for weight, *_ in faults.values()], k=count)
        self._names = (dice.sample(list(faults), len(faults)) + weighted)[:count]
        self._victim_locks = collections.defaultdict(threading.Lock)
        self._cancelled = threading.Event()
        self.done = collections.Counter()
        self.runs_ended = 0
        self._futures = [self.submit(self._follow)]

    def __exit__(self, *_):
        self._cancelled.set()
        self.shutdown()

    def is_over(self):
        """Whether all faults have ended. If one of them has failed, this raises its exception."""
        return all([future.done() and not future.result() for future in self._futures])  # noqa: C419

    def _follow(self):
        for name in self._names:
            _, victims, fault = self._faults[name]
            victim, seconds = self._dice.choice(victims), self._dice.choice(_SECONDS)
            due = self.runs_ended + self._dice.choice(_RUNS_BETWEEN)
            while self.runs_ended < due and not self._cancelled.is_set():
                time.sleep(0.1)
            if self._cancelled.wait(self._dice.uniform(*_GAP_SECONDS)):
                return
            self._victim_locks[victim].acquire()
            self._futures.append(self.submit(self._inflict, name, victim, fault, seconds))

    def _inflict(self, name, victim, fault, seconds):
        try:
            with open(self._log, "a") as log:
                print(time.strftime("%X"), name, getattr(victim, "name", ""), f"for {seconds} s", file=log)
            with fault(victim):
                time.sleep(seconds)
            self.done[name] += 1
        finally:
            self._victim_locks[victim].release()
