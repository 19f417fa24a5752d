"""The writer's thread: it commits the waiting commands in one transaction, and then reports their outcomes."""

import logging
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from django.conf import settings
from django.db import IntegrityError, connection, transaction

from handrail_server.agents.config.cache import cached_config
from handrail_server.runs import bulk, database_errors
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.tasks.queue import Dispatcher
from handrail_server.runs.writer.backlog import Backlog, Job, Outcome
from handrail_server.runs.writer.batch import Batch, StartOver, TreeBusy
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.observers import Observer
from handrail_server.runs.writer.totals import TotalsBusy
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError, Unavailable
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.models import Receipt

logger = logging.getLogger(__name__)

_MAX_JOBS = 256
_MAX_BYTES = 8 * 1024 * 1024
_BUSY_JOBS = 8
"""A batch of this many jobs makes `is_busy` true for a moment."""
_PATIENCE_SECONDS = 20
"""How long `commit` waits for the writer to store a command."""
_STALLED_SECONDS = 3
_TRIES = 3
"""How often a command is tried when the command itself may not be the cause of the failure."""
_TRIES_IF_NONE_IS_STORED = 30
"""Replaces `_TRIES` while no other command is committed either, which suggests an overloaded database."""
_SESSION = {**bulk.PREPARED_SETTINGS, "lock_timeout": "50ms"}
"""The lock timeout is short, because the whole node waits while the writer does, perhaps for a frozen node."""

_running: "Writer | None" = None


def commit(command: Command, idempotency_key: IdempotencyKey | None = None) -> int:
    """Runs a request's command on this node's writer. Returns the run's id once the transaction has committed."""
    if (writer := _running) is None:
        raise Unavailable("The server is starting or stopping. Try again in a moment.")
    if writer.backlog.size >= settings.LIMITS.queued_inputs:
        raise Unavailable(f"The server is overloaded ({settings.LIMITS.describe('queued_inputs')}). Try again shortly.")
    cached_config(command.tenant_id)  # The first load can be slow. On this thread, it delays no other tenant.
    bulk.release_connection()
    stored: Future[int | None] = Future()
    # Without the caller's key, a random one still lets the writer repeat a commit whose outcome is unknown.
    key = idempotency_key or IdempotencyKey(secrets.token_hex(16), "")
    job = Job(command, partial(_resolve, stored), key, may_be_stored=idempotency_key is not None)
    writer.add(job)
    try:
        run_id = stored.result(_PATIENCE_SECONDS)
    except TimeoutError:
        if writer.backlog.withdraw(job):
            raise Unavailable("The database did not take the request in time. Nothing was done. Try again.") from None
        raise Unavailable(
            "The database is not answering. The request may yet take effect: repeat it with an Idempotency-Key."
        ) from None
    assert run_id is not None
    return run_id


def submit(command: Command) -> "Future[int | None]":
    """Like `commit`, for a request that keeps no thread. The command must be safe to run twice."""
    if (writer := _running) is None:
        raise Unavailable("The server is starting or stopping. Try again in a moment.")
    return writer.submit(command)


def is_busy() -> bool:
    """Whether commands have recently had to queue for this node's writer."""
    return _running is not None and time.monotonic() < _running.busy_until


class _Withdrawn(Exception):
    """Rolls a batch back, because the sender of one of its commands has been told that nothing was done."""


class Writer(BackgroundThread):
    def __init__(self, dispatcher: Dispatcher, observers: Sequence[Observer] = ()) -> None:
        super().__init__("writer", self._write_batch, _SESSION)
        self.backlog = Backlog()
        self._dispatcher = dispatcher
        self._observers = observers
        self._max_jobs = _MAX_JOBS
        self._retry_pause = self.busy_until = 0.0
        self._commits = 0
        self._uncommitted_since: float | None = None
        """Since when the writer has had work without committing any of it."""

    @property
    def is_stalled(self) -> bool:
        """Whether the writer has had work for several seconds, and has committed none of it."""
        since = self._uncommitted_since
        return since is not None and time.monotonic() - since >= _STALLED_SECONDS

    def start(self) -> None:
        global _running
        super().start()
        _running = self

    def stop(self, seconds: float = 5) -> None:
        """Refuses new requests, gives the backlog up to `seconds` to empty, and then stops the thread."""
        global _running
        _running = None
        deadline = time.monotonic() + seconds
        while self.backlog.size and time.monotonic() < deadline:
            time.sleep(0.01)
        super().stop(seconds)

    def submit(self, command: Command) -> "Future[int | None]":
        """Queues one of the node's own commands. These are safe to run twice, and are never refused as overload."""
        stored: Future[int | None] = Future()
        self.add(Job(command, partial(_resolve, stored)))
        return stored

    def add(self, job: Job) -> None:
        """Queues a job. Workers' results use this directly, because a Future would add a tenth to their cost."""
        self.backlog.add(job)
        self.wake()

    def _write_batch(self) -> float:
        """Commits one batch, if any job is waiting. Returns how long the thread may sleep."""
        if jobs := self.backlog.take(self._max_jobs, _MAX_BYTES):
            batch, began = Batch(self._dispatcher), time.monotonic()
            if len(jobs) >= _BUSY_JOBS:
                self.busy_until = began + 0.5
            self._uncommitted_since = self._uncommitted_since or began
            try:
                with transaction.atomic():
                    outcomes = self._run(batch, jobs)
                    if not self.backlog.begin_commit(jobs):
                        raise _Withdrawn
            except Exception as error:
                self._dispatcher.after_rollback()
                self._recover(jobs, error)
            else:
                self._uncommitted_since = None
                self._commits += 1
                seconds = time.monotonic() - began
                if batch.is_full:
                    self.backlog.deprioritize(jobs[-1].command.tenant_id, seconds)
                self._announce(batch, jobs, outcomes)
                self._notify_observers(batch, seconds)
            batch.close()
        if not self.backlog.size:
            self._uncommitted_since = None
        return self.backlog.seconds_until_more()

    def _run(self, batch: Batch, jobs: list[Job]) -> list[Outcome]:
        """Runs jobs until the batch is full. The remaining jobs are removed from `jobs` and return to the backlog."""
        batch.begin([job.command.conversation for job in jobs if job.command.conversation])
        # A request that names no existing conversation will probably create one.
        batch.ids.expect(sum(job.idempotency_key is not None and not job.command.conversation for job in jobs))
        receipts = _read_receipts([job.idempotency_key.id for job in jobs if job.idempotency_key and job.may_be_stored])
        outcomes: list[Outcome] = []
        for job in jobs:
            try:
                outcomes.append(self._run_once(batch, job, receipts))
            except (RequestError, TreeBusy) as reason:
                outcomes.append(reason)
            if batch.is_full:
                break
        self.backlog.put_back(jobs[len(outcomes) :])
        del jobs[len(outcomes) :]
        batch.finish()
        for observer in self._observers:
            observer.before_commit(batch.rows.observed, batch.now)
        return outcomes

    @staticmethod
    def _run_once(batch: Batch, job: Job, receipts: dict[str, Receipt]) -> int | None:
        """Runs a job and stores its receipt. If the job already has a receipt, returns the earlier reply instead."""
        if (key := job.idempotency_key) is None:
            return job.command.run(batch)
        if receipt := receipts.get(key.id):
            return _first_reply(key, receipt)
        try:
            run_id = job.command.run(batch)
        except RequestError:
            # Another node may have stored this same request since the batch began, and so have caused this error.
            if job.may_be_stored and (receipt := _read_receipts([key.id]).get(key.id)):
                return _first_reply(key, receipt)
            raise
        fields = {"tenant_id": job.command.tenant_id, "fingerprint": key.fingerprint, "reply": str(run_id)}
        batch.rows.receipts.append({"id": key.id, **fields, "inserted_at": batch.rows.at})
        if job.may_be_stored:
            receipts[key.id] = Receipt(**fields)
        return run_id

    def _announce(self, batch: Batch, jobs: list[Job], outcomes: list[Outcome]) -> None:
        """After a commit: sends the new tasks, answers the senders, and publishes what changed."""
        self._max_jobs, self._retry_pause = min(self._max_jobs * 2, _MAX_JOBS), 0
        batch.after_commit()
        skipped = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, TreeBusy):
                job.command.conversation = outcome.conversation
                job.commits_begun -= 1  # This commit stored nothing of the job.
                skipped.append(job)
            else:
                _call_back(job, outcome)
        self.backlog.skip(skipped)
        for change in batch.rows.changes():
            pubsub.publish(change)

    def _notify_observers(self, batch: Batch, seconds: float) -> None:
        for observer in self._observers:
            try:
                observer.after_commit(batch.rows.observed, batch.now, seconds)
            except Exception:
                logger.exception("An observer of the writer failed")

    def _recover(self, jobs: list[Job], error: Exception) -> None:
        """Decides what to do with the jobs of a failed batch.

        A temporary error is waited out. For any other, batches are halved until the job that causes it is alone.
        """
        if isinstance(error, _Withdrawn | StartOver):
            self.backlog.put_back(jobs)
            return
        if isinstance(error, TotalsBusy) or database_errors.is_lock_timeout(error):
            if isinstance(error, TotalsBusy) or database_errors.is_row_lock_timeout(error):
                self._uncommitted_since = None  # The writer is not stalled: it can still store other commands.
            self._isolate(jobs)
            return
        connection.close()
        self._max_jobs = max(len(jobs) // 2, 1)
        for job in jobs:
            job.may_be_stored = True
        if len(jobs) == 1 and database_errors.is_out_of_time_or_memory(error):
            self._retry_after_others(jobs[0], error)
        elif database_errors.is_temporary(error):
            if not self._retry_pause:
                logger.warning("The database failed a commit, which will be tried again: %s", error)
            time.sleep(self._retry_pause)
            self._retry_pause = min(self._retry_pause * 2 + 0.02, 1)
            self.backlog.put_back(jobs)
        elif len(jobs) > 1:
            self.backlog.put_back(jobs)
        else:
            jobs[0].failures += 1
            # Another node may have just taken the same conversation key or idempotency key. A retry will find it.
            if isinstance(error, IntegrityError) and jobs[0].failures < _TRIES:
                self.backlog.put_back(jobs)
            else:
                self._fail(jobs[0], error)

    def _retry_after_others(self, job: Job, error: Exception) -> None:
        """Lets other jobs go first. If they are stored and this job keeps failing, the job itself is the cause."""
        if not job.failures:
            job.commits_at_first_failure = self._commits
            logger.warning("The database ran out of time or memory for a command: %s", error)
        job.failures += 1
        if job.failures < (_TRIES if self._commits > job.commits_at_first_failure else _TRIES_IF_NONE_IS_STORED):
            self._isolate([job])
        else:
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        """Gives up on a job's command, and runs its fallback if it has one."""
        logger.error("A command could not be stored", exc_info=error)
        if (fallback := job.command.fallback(error)) is None:
            _call_back(job, error)
        else:
            job.command, job.failures = fallback, 0
            self.backlog.put_back([job])

    def _isolate(self, jobs: list[Job]) -> None:
        """Halves the batch until the job that times out is alone, and then delays that job.

        The usual cause is a row that another node has locked: a task, or a receipt, key or prompt that it is adding.
        """
        if len(jobs) == 1:
            jobs[0].runs_alone, jobs[0].pause, self._max_jobs = True, max(jobs[0].pause, 0.05), _MAX_JOBS
            self.backlog.skip(jobs)
        else:
            self._max_jobs = len(jobs) // 2
            self.backlog.put_back(jobs)


def _read_receipts(ids: list[str]) -> dict[str, Receipt]:
    found = bulk.query_in("SELECT id, fingerprint, reply FROM tenants_receipt WHERE id IN (...)", ids)
    return {id: Receipt(fingerprint=fingerprint, reply=reply) for id, fingerprint, reply in found}


def _first_reply(idempotency_key: IdempotencyKey, receipt: Receipt) -> int:
    idempotency_key.require_same_body(receipt.fingerprint)
    return int(receipt.reply)


def _call_back(job: Job, outcome: Outcome) -> None:
    try:
        if job.callback:
            job.callback(outcome)
    except Exception:
        logger.exception("The outcome of a command could not be passed on")


def _resolve(future: "Future[int | None]", outcome: Outcome) -> None:
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
