"""The commands that wait for the writer: tenants in turn, and each tree's in the order in which they came."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from runs.writer.commands import Command
from tenants.receipts import Ticket

_RETRY_SKIPPED_SECONDS = 0.01


@dataclass(slots=True)
class Job:
    command: Command
    ticket: Ticket | None = None
    may_be_done: bool = False
    """Its receipt may exist: the caller chose the ticket, or a commit's outcome is unknown."""
    failures: int = 0
    future: "Future[int | None]" = field(default_factory=Future)

    @property
    def root_id(self) -> int | None:
        return self.command.home.root_id if self.command.home else None


class Backlog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_tenant: dict[int, deque[Job]] = {}
        self._skipped: dict[int | None, list[Job]] = {}
        self._retry_at = 0.0
        self.size = 0

    def add(self, job: Job) -> None:
        with self._lock:
            self._by_tenant.setdefault(job.command.tenant_id, deque()).append(job)
            self.size += 1

    def put_back(self, jobs: list[Job]) -> None:
        with self._lock:
            self._to_front(jobs)
            self.size += len(jobs)

    def skip(self, jobs: list[Job]) -> None:
        """Another node has their trees. They wait a moment, and later jobs for those trees wait behind them."""
        with self._lock:
            if not self._skipped:
                self._retry_at = time.monotonic() + _RETRY_SKIPPED_SECONDS
            for job in jobs:
                self._skipped.setdefault(job.root_id, []).append(job)
            self.size += len(jobs)

    def take(self, max_count: int, max_bytes: int) -> list[Job]:
        jobs: list[Job] = []
        with self._lock:
            if self._skipped and time.monotonic() >= self._retry_at:
                self._to_front([job for tree in self._skipped.values() for job in tree])
                self._skipped.clear()
            while self._by_tenant and len(jobs) < max_count and max_bytes > 0:
                tenant_id = next(iter(self._by_tenant))
                line = self._by_tenant.pop(tenant_id)
                job = line.popleft()
                if line:
                    self._by_tenant[tenant_id] = line
                if self._skipped and job.root_id in self._skipped:
                    self._skipped[job.root_id].append(job)
                else:
                    jobs.append(job)
                    max_bytes -= job.command.size
            self.size -= len(jobs)
        return jobs

    def seconds_until_more(self) -> float:
        with self._lock:
            if self._by_tenant:
                return 0
            return max(self._retry_at - time.monotonic(), 0) if self._skipped else 60

    def _to_front(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._by_tenant.setdefault(job.command.tenant_id, deque()).appendleft(job)
