"""The commands that wait for the writer: tenants in turn, and each tree's in the order in which they came."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from handrail_server.runs.writer.commands import Command
from handrail_server.tenants.base.idempotency import IdempotencyKey

_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.5

Outcome = int | Exception | None
"""What a command returned, or why it had no effect."""
Callback = Callable[[Outcome], None]


@dataclass(slots=True, eq=False)
class Job:
    command: Command
    then: Callback | None = None
    """Called on the writer's thread, after the commit."""
    idempotency_key: IdempotencyKey | None = None
    may_be_done: bool = False
    """Its receipt may exist: the caller chose the ticket, or a commit's outcome is unknown."""
    failures: int = 0
    failed_after_commit: int = 0
    """How many commits the writer had made when this job first failed."""
    commits_begun: int = 0
    """Those that may have stored it. While there are none, its sender can take it back."""
    is_withdrawn: bool = False
    pause: float = 0
    """For how long it was last skipped."""
    alone: bool = False
    """It has run into another node's lock, and would take a whole batch with it if it did so again."""

    @property
    def line(self) -> object:
        """Jobs of one line keep their order."""
        return self.command.conversation.root_id if self.command.conversation else self


class Backlog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_tenant: dict[int, deque[Job]] = {}
        self._skipped: dict[object, list[Job]] = {}
        self._retry_at: dict[object, float] = {}
        self._gives_way_until: dict[int, float] = {}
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
        """Another node has what they need. They wait a moment, and later jobs for those trees wait behind them."""
        with self._lock:
            for job in jobs:
                job.pause = min(job.pause * 2 or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                self._retry_at.setdefault(job.line, time.monotonic() + job.pause)
                self._skipped.setdefault(job.line, []).append(job)
            self.size += len(jobs)

    def deprioritize(self, tenant_id: int, seconds: float) -> None:
        """The tenant's work has filled a batch. For so long, its jobs are taken only if no other tenant has any."""
        with self._lock:
            self._gives_way_until[tenant_id] = time.monotonic() + seconds

    def withdraw(self, job: Job) -> bool:
        """Make sure that the job is never stored, even if the writer has it in hand. False if it may be already."""
        with self._lock:
            job.is_withdrawn = job.commits_begun == 0
            return job.is_withdrawn

    def begin_commit(self, jobs: list[Job]) -> bool:
        """False if one of them has been withdrawn. Otherwise none can be from now on."""
        with self._lock:
            if any(job.is_withdrawn for job in jobs):
                return False
            for job in jobs:
                job.commits_begun += 1
            return True

    def take(self, max_count: int, max_bytes: int) -> list[Job]:
        jobs: list[Job] = []
        with self._lock:
            now = time.monotonic()
            for line in [line for line, retry_at in self._retry_at.items() if retry_at <= now]:
                del self._retry_at[line]
                self._to_front(self._skipped.pop(line))
            passed_over = self._pass_over(now)
            while self._by_tenant and len(jobs) < max_count and max_bytes > 0:
                tenant_id, waiting = next(iter(self._by_tenant.items()))
                if jobs and (jobs[0].alone or waiting[0].alone):
                    break
                job = self._by_tenant.pop(tenant_id).popleft()
                if waiting:
                    self._by_tenant[tenant_id] = waiting
                if job.is_withdrawn:
                    self.size -= 1
                elif self._skipped and job.line in self._skipped:
                    self._skipped[job.line].append(job)
                else:
                    jobs.append(job)
                    max_bytes -= job.command.size
            self._by_tenant |= passed_over
            self.size -= len(jobs)
        return jobs

    def seconds_until_more(self) -> float:
        with self._lock:
            if self._by_tenant:
                return 0
            return max(min(self._retry_at.values()) - time.monotonic(), 0) if self._retry_at else 60

    def _pass_over(self, now: float) -> dict[int, deque[Job]]:
        """Take out the jobs of the tenants that give way, if another has any."""
        self._gives_way_until = {id: until for id, until in self._gives_way_until.items() if until > now}
        if all(id in self._gives_way_until for id in self._by_tenant):
            return {}
        return {id: self._by_tenant.pop(id) for id in self._gives_way_until if id in self._by_tenant}

    def _to_front(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._by_tenant.setdefault(job.command.tenant_id, deque()).appendleft(job)
