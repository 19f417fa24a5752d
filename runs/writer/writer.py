"""The writer's thread: take what is waiting, commit it as one, and only then tell anyone."""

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
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import RequestError, Unavailable
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.models import Receipt

logger = logging.getLogger(__name__)

_MAX_COUNT = 256
_MAX_BYTES = 8 * 1024 * 1024
_BUSY_COUNT = 8
_PATIENCE_SECONDS = 20
_STALLED_SECONDS = 3
_TRIES = 3
"""For a command whose failure may or may not be its own fault."""
_TRIES_IF_NONE_IS_STORED = 30
_SESSION = {**bulk.PREPARED_SETTINGS, "lock_timeout": "50ms"}
"""All of the node's work waits while the writer does, and whoever has the lock may be frozen."""

_running: "Writer | None" = None


def commit(command: Command, idempotency_key: IdempotencyKey | None = None) -> int:
    """Have this node's writer carry out a person's or a program's command. Returns after the commit."""
    if (writer := _running) is None:
        raise Unavailable("The server is starting or stopping. Try again in a moment.")
    if writer.backlog.size >= settings.LIMITS.queued_inputs:
        raise Unavailable(f"The server is overloaded ({settings.LIMITS.describe('queued_inputs')}). Try again shortly.")
    cached_config(command.tenant_id)  # A tenant's first load can be slow, and here it holds up nobody else.
    bulk.release_connection()
    stored: Future[int | None] = Future()
    given = idempotency_key is not None
    job = Job(
        command,
        partial(_settle, stored),
        idempotency_key or IdempotencyKey(secrets.token_hex(16), ""),
        may_be_done=given,
    )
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


def is_busy() -> bool:
    """Whether inputs have lately had to queue for it."""
    return _running is not None and time.monotonic() < _running.busy_until


class _Withdrawn(Exception):
    """The sender of one of the batch's commands has been told that nothing was done."""


class Writer(BackgroundThread):
    def __init__(self, dispatcher: Dispatcher, observers: Sequence[Observer] = ()) -> None:
        super().__init__("writer", self._write, _SESSION)
        self.backlog = Backlog()
        self._dispatcher = dispatcher
        self._observers = observers
        self._max_count = _MAX_COUNT
        self._pause = self.busy_until = 0.0
        self._commits = 0
        self._trying_since: float | None = None
        """When it began on the work that it has not yet been able to commit."""

    @property
    def is_stalled(self) -> bool:
        """Whether it has had work for some seconds, and committed none of it."""
        since = self._trying_since
        return since is not None and time.monotonic() - since >= _STALLED_SECONDS

    def start(self) -> None:
        global _running
        super().start()
        _running = self

    def stop(self, seconds: float = 5) -> None:
        global _running
        _running = None
        deadline = time.monotonic() + seconds
        while self.backlog.size and time.monotonic() < deadline:
            time.sleep(0.01)
        super().stop(seconds)

    def submit(self, command: Command) -> "Future[int | None]":
        """For the node's own commands, which are harmless twice and never turned away."""
        stored: Future[int | None] = Future()
        self.add(Job(command, partial(_settle, stored)))
        return stored

    def add(self, job: Job) -> None:
        """Workers' results come this way, since a Future would cost a tenth of what storing them does."""
        self.backlog.add(job)
        self.wake()

    def _write(self) -> float:
        if jobs := self.backlog.take(self._max_count, _MAX_BYTES):
            batch, began = Batch(self._dispatcher), time.monotonic()
            if len(jobs) >= _BUSY_COUNT:
                self.busy_until = began + 0.5
            self._trying_since = self._trying_since or began
            try:
                with transaction.atomic():
                    outcomes = self._run(batch, jobs)
                    if not self.backlog.begin_commit(jobs):
                        raise _Withdrawn
            except Exception as error:
                self._dispatcher.after_rollback()
                self._recover(jobs, error)
            else:
                self._trying_since = None
                self._commits += 1
                seconds = time.monotonic() - began
                if batch.is_full:
                    self.backlog.deprioritize(jobs[-1].command.tenant_id, seconds)
                self._announce(batch, jobs, outcomes)
                self._tell_observers(batch, seconds)
            batch.close()
        if not self.backlog.size:
            self._trying_since = None
        return self.backlog.seconds_until_more()

    def _run(self, batch: Batch, jobs: list[Job]) -> list[Outcome]:
        """Once the batch is full, the remaining jobs are moved from `jobs` back to the backlog."""
        batch.begin([job.command.conversation for job in jobs if job.command.conversation])
        batch.ids.expect(sum(job.idempotency_key is not None and not job.command.conversation for job in jobs))
        receipts = _read_receipts([job.idempotency_key.id for job in jobs if job.idempotency_key and job.may_be_done])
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
        if (idempotency_key := job.idempotency_key) is None:
            return job.command.run(batch)
        if receipt := receipts.get(idempotency_key.id):
            return _first_reply(idempotency_key, receipt)
        try:
            run_id = job.command.run(batch)
        except RequestError:
            # Another node may have done this request since the batch began, and the refusal be about its own run.
            if job.may_be_done and (receipt := _read_receipts([idempotency_key.id]).get(idempotency_key.id)):
                return _first_reply(idempotency_key, receipt)
            raise
        fields = {"tenant_id": job.command.tenant_id, "fingerprint": idempotency_key.fingerprint, "reply": str(run_id)}
        batch.rows.receipts.append({"id": idempotency_key.id, **fields, "inserted_at": batch.rows.at})
        if job.may_be_done:
            receipts[idempotency_key.id] = Receipt(**fields)
        return run_id

    def _announce(self, batch: Batch, jobs: list[Job], outcomes: list[Outcome]) -> None:
        self._max_count, self._pause = min(self._max_count * 2, _MAX_COUNT), 0
        batch.after_commit()
        skipped = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, TreeBusy):
                job.command.conversation = outcome.conversation
                job.commits_begun -= 1  # This one held nothing of it.
                skipped.append(job)
            else:
                _tell(job, outcome)
        self.backlog.skip(skipped)
        for change in batch.rows.changes():
            pubsub.publish(change)

    def _tell_observers(self, batch: Batch, seconds: float) -> None:
        for observer in self._observers:
            try:
                observer.after_commit(batch.rows.observed, batch.now, seconds)
            except Exception:
                logger.exception("An observer of the writer failed")

    def _recover(self, jobs: list[Job], error: Exception) -> None:
        """Halve the batch until the command at fault stands alone. Trouble that can pass is waited out."""
        if isinstance(error, _Withdrawn | StartOver):
            self.backlog.put_back(jobs)
            return
        if database_errors.is_lock_timeout(error):
            if database_errors.is_row_lock_timeout(error):
                self._trying_since = None  # Other commands can still be stored.
            self._step_around(jobs)
            return
        connection.close()
        self._max_count = max(len(jobs) // 2, 1)
        for job in jobs:
            job.may_be_done = True
        if len(jobs) == 1 and database_errors.is_out_of_time_or_memory(error):
            self._set_aside(jobs[0], error)
        elif database_errors.is_temporary(error):
            if not self._pause:
                logger.warning("The database failed a commit, which will be tried again: %s", error)
            time.sleep(self._pause)
            self._pause = min(self._pause * 2 + 0.02, 1)
            self.backlog.put_back(jobs)
        elif len(jobs) > 1:
            self.backlog.put_back(jobs)
        else:
            jobs[0].failures += 1
            # Another node may have just taken the same conversation key or ticket. The next try will find it.
            if isinstance(error, IntegrityError) and jobs[0].failures < _TRIES:
                self.backlog.put_back(jobs)
            else:
                self._fail(jobs[0], error)

    def _set_aside(self, job: Job, error: Exception) -> None:
        """Let the others go first. If they are stored and this one keeps failing, the fault is its own."""
        if not job.failures:
            job.failed_after_commit = self._commits
            logger.warning("The database ran out of time or memory for a command: %s", error)
        job.failures += 1
        if job.failures < (_TRIES if self._commits > job.failed_after_commit else _TRIES_IF_NONE_IS_STORED):
            self._step_around([job])
        else:
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        logger.error("A command could not be stored", exc_info=error)
        if (substitute := job.command.fallback(error)) is None:
            _tell(job, error)
        else:
            job.command, job.failures = substitute, 0
            self.backlog.put_back([job])

    def _step_around(self, jobs: list[Job]) -> None:
        """Another node has a row that one of them needs: a task, or a receipt, key or prompt that it is adding."""
        if len(jobs) == 1:
            jobs[0].alone, jobs[0].pause, self._max_count = True, max(jobs[0].pause, 0.05), _MAX_COUNT
            self.backlog.skip(jobs)
        else:
            self._max_count = len(jobs) // 2
            self.backlog.put_back(jobs)


def _read_receipts(ids: list[str]) -> dict[str, Receipt]:
    found = bulk.query_in("SELECT id, fingerprint, reply FROM tenants_receipt WHERE id IN (...)", ids)
    return {id: Receipt(fingerprint=fingerprint, reply=reply) for id, fingerprint, reply in found}


def _first_reply(idempotency_key: IdempotencyKey, receipt: Receipt) -> int:
    idempotency_key.require_same_body(receipt.fingerprint)
    return int(receipt.reply)


def _tell(job: Job, outcome: Outcome) -> None:
    try:
        if job.then:
            job.then(outcome)
    except Exception:
        logger.exception("The outcome of a command could not be passed on")


def _settle(future: "Future[int | None]", outcome: Outcome) -> None:
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
