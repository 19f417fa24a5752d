"""Database work away from the event loop: threads that repeat a chore, and single calls."""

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
    """Unlike `database_sync_to_async`, which has one thread for all, a slow call here holds up no other."""

    def with_connection() -> T:
        try:
            return work()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, with_connection)


@contextmanager
def log_and_continue(what: str) -> Iterator[None]:
    """For one item of a chore, so that an item that always fails doesn't keep the later ones from their turn."""
    try:
        yield
    except Exception as error:
        if is_temporary(error):
            raise
        logger.exception("Could not %s", what)


class BackgroundThread:
    """Outlasts the database being away."""

    def __init__(self, name: str, chore: Callable[[], float], session: Mapping[str, str] | None = None) -> None:
        """`chore` returns how many seconds may pass before it runs again.

        With `session`, settings of PostgreSQL's, it has a connection of its own, which no flood of requests can take.
        """
        self._session = session
        self._chore = chore
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def on_message(self, hint: Message) -> None:
        """It is told every hint of the node, on the sender's thread."""

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self, seconds: float = 5) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(seconds)

    def _repeat(self) -> None:
        if self._session and bulk.on_postgres():
            _leave_the_pool(self._session)
        was_away = False
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                pause = self._chore()
            except Exception as error:
                if not (is_away := is_temporary(error)):
                    logger.exception("The %s failed, and will try again", self._thread.name)
                elif not was_away:
                    logger.warning("The database failed the %s, which will keep trying: %s", self._thread.name, error)
                was_away = is_away
                connection.close()
                self._stopped.wait(0.5)
            else:
                was_away = False
                if not self._session:
                    bulk.release_connection()
                if not self._stopped.is_set():
                    self._woken.wait(pause)
        connection.close()


def _leave_the_pool(session: Mapping[str, str]) -> None:
    """For this thread."""
    pooled = connections[DEFAULT_DB_ALIAS]
    options = {name: value for name, value in pooled.settings_dict["OPTIONS"].items() if name != "pool"}
    options["prepare_threshold"] = 0 if bulk.PREPARED_SETTINGS.items() <= session.items() else None
    own = {"OPTIONS": options, "SESSION": {**pooled.settings_dict["SESSION"], **session}}
    connections[DEFAULT_DB_ALIAS] = type(pooled)({**pooled.settings_dict, **own})
