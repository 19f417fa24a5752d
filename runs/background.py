"""Database work outside the event loop: threads that repeat a job, and single calls from async code."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, close_old_connections, connection, connections

from handrail_server.runs import bulk
from handrail_server.runs.database_errors import is_temporary
from handrail_server.tenants.base.pubsub import Message

logger = logging.getLogger(__name__)

T = TypeVar("T")


async def run_in_thread(work: Callable[[], T], threads: Executor | None = None) -> T:
    """Runs `work` on a thread pool. Channels' `database_sync_to_async` would make all calls share one thread."""

    def with_connection() -> T:
        try:
            return work()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, with_connection)


@contextmanager
def log_and_continue(what: str) -> Iterator[None]:
    """Logs an error in one item of a loop, so that later items still get their turn. Database outages are raised."""
    try:
        yield
    except Exception as error:
        if is_temporary(error):
            raise
        logger.exception("Could not %s", what)


class BackgroundThread:
    """A thread that calls one function again and again. It survives errors, including an outage of the database."""

    def __init__(self, name: str, work: Callable[[], float], session: Mapping[str, str] | None = None) -> None:
        """`work` returns how many seconds to wait before it is called again. `wake` ends that wait early.

        If `session` is given, the thread has its own PostgreSQL connection with those settings. That connection is
        outside the pool, so a flood of requests can't take it.
        """
        self._session = session
        self._work = work
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def on_message(self, message: Message) -> None:
        """Receives every pub/sub message of the node. It is called on the publisher's thread."""

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self, seconds: float = 5) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(seconds)

    def _repeat(self) -> None:
        if self._session and bulk.on_postgres():
            _use_own_connection(self._session)
        was_down = False
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                pause = self._work()
            except Exception as error:
                if not (is_down := is_temporary(error)):
                    logger.exception("The %s failed, and will try again", self._thread.name)
                elif not was_down:
                    logger.warning("The database failed the %s, which will keep trying: %s", self._thread.name, error)
                was_down = is_down
                connection.close()
                self._stopped.wait(0.5)
            else:
                was_down = False
                if not self._session:
                    bulk.release_connection()
                if not self._stopped.is_set():
                    self._woken.wait(pause)
        connection.close()


def _use_own_connection(session: Mapping[str, str]) -> None:
    """Replaces this thread's pooled connection. With `bulk.PREPARED_SETTINGS`, it prepares every `bulk` statement."""
    pooled = connections[DEFAULT_DB_ALIAS]
    options = {name: value for name, value in pooled.settings_dict["OPTIONS"].items() if name != "pool"}
    options["prepare_threshold"] = 0 if bulk.PREPARED_SETTINGS.items() <= session.items() else None
    own = {"OPTIONS": options, "SESSION": {**pooled.settings_dict["SESSION"], **session}}
    connections[DEFAULT_DB_ALIAS] = type(pooled)({**pooled.settings_dict, **own})
