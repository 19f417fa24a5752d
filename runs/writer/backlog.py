"""The queue of commands that wait for the writer. Tenants take turns, and each tree's commands keep their order."""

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
"""What a command returned, or the exception that kept it from taking effect."""
Callback = Callable[[Outcome], None]


@dataclass(slots=True, eq=False)
class Job:
    """A command, and the writer's record of its attempts to store it."""

    command: Command
    callback: Callback | None = None
    """Called on the writer's thread, after the commit."""
    idempotency_key: IdempotencyKey | None = None
    may_be_stored: bool = False
    """Whether a receipt may already exist: the caller chose the key, or the outcome of a commit is unknown."""
    failures: int = 0
    commits_at_first_failure: int = 0
    """How many commits the writer had made when this job first failed."""
    commits_begun: int = 0
    """How many commits may have stored the job. While this is 0, its sender can withdraw it."""
    is_withdrawn: bool = False
    pause: float = 0
    """For how many seconds the job was last skipped."""
    runs_alone: bool = False
    """The job has timed out before. It gets a batch of its own, so that another timeout fails no other job."""

    @property
    def order_key(self) -> object:
        """Jobs with the same key must run in order. The key is the job's tree, if that is known."""
        return self.command.conversation.root_id if self.command.conversation else self


class Backlog:
    """Any thread may add a job. Only the writer takes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_tenant: dict[int, deque[Job]] = {}
        self._skipped: dict[object, list[Job]] = {}
        self._retry_at: dict[object, float] = {}
        self._deprioritized_until: dict[int, float] = {}
        self.size = 0

    def add(self, job: Job) -> None:
        with self._lock:
            self._by_tenant.setdefault(job.command.tenant_id, deque()).append(job)
            self.size += 1

    def put_back(self, jobs: list[Job]) -> None:
        """Returns jobs to the front of their tenants' queues."""
        with self._lock:
            self._to_front(jobs)
            self.size += len(jobs)

    def skip(self, jobs: list[Job]) -> None:
        """Delays jobs that need something another node has locked. Later jobs for the same trees wait behind them."""
        with self._lock:
            for job in jobs:
                job.pause = min(job.pause * 2 or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                self._retry_at.setdefault(job.order_key, time.monotonic() + job.pause)
                self._skipped.setdefault(job.order_key, []).append(job)
            self.size += len(jobs)

    def deprioritize(self, tenant_id: int, seconds: float) -> None:
        """For that long, the tenant's jobs are taken only if no other tenant has any waiting."""
        with self._lock:
            self._deprioritized_until[tenant_id] = time.monotonic() + seconds

    def withdraw(self, job: Job) -> bool:
        """Ensures that the job is never stored, even if it is running now. False if it may already be stored."""
        with self._lock:
            job.is_withdrawn = job.commits_begun == 0
            return job.is_withdrawn

    def begin_commit(self, jobs: list[Job]) -> bool:
        """Returns False if one of the jobs has been withdrawn. Otherwise none of them can be withdrawn from now on."""
        with self._lock:
            if any(job.is_withdrawn for job in jobs):
                return False
            for job in jobs:
                job.commits_begun += 1
            return True

    def take(self, max_count: int, max_bytes: int) -> list[Job]:
        """The jobs for the next batch, one from each tenant in turn."""
        jobs: list[Job] = []
        with self._lock:
            now = time.monotonic()
            for key in [key for key, retry_at in self._retry_at.items() if retry_at <= now]:
                del self._retry_at[key]
                self._to_front(self._skipped.pop(key))
            deprioritized = self._pop_deprioritized(now)
            while self._by_tenant and len(jobs) < max_count and max_bytes > 0:
                tenant_id, waiting = next(iter(self._by_tenant.items()))
                if jobs and (jobs[0].runs_alone or waiting[0].runs_alone):
                    break
                job = self._by_tenant.pop(tenant_id).popleft()
                if waiting:
                    self._by_tenant[tenant_id] = waiting
                if job.is_withdrawn:
                    self.size -= 1
                elif self._skipped and job.order_key in self._skipped:
                    self._skipped[job.order_key].append(job)
                else:
                    jobs.append(job)
                    max_bytes -= job.command.size
            self._by_tenant |= deprioritized
            self.size -= len(jobs)
        return jobs

    def seconds_until_more(self) -> float:
        """How long the writer may sleep, unless a job is added."""
        with self._lock:
            if self._by_tenant:
                return 0
            return max(min(self._retry_at.values()) - time.monotonic(), 0) if self._retry_at else 60

    def _pop_deprioritized(self, now: float) -> dict[int, deque[Job]]:
        """Removes and returns the queues of deprioritized tenants, unless no other tenant has a job."""
        self._deprioritized_until = {id: until for id, until in self._deprioritized_until.items() if until > now}
        if all(id in self._deprioritized_until for id in self._by_tenant):
            return {}
        return {id: self._by_tenant.pop(id) for id in self._deprioritized_until if id in self._by_tenant}

    def _to_front(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._by_tenant.setdefault(job.command.tenant_id, deque()).appendleft(job)
