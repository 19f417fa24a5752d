"""Django's PostgreSQL backend, with three additions.

- It applies the `SESSION` settings after connecting, because PgBouncer refuses them in the startup parameter `options`.
- It checks a pooled connection without a query. The pool's own check costs a round trip for each request. After a
  restart of the database, it also sleeps longer for each dead connection that it finds, until the request times out.
- It applies `connection_quota`, so that one tenant's requests can't take the whole pool while they wait for a lock.
"""

import selectors
from contextlib import ExitStack
from typing import Any

from django.db.backends.postgresql import base
from psycopg import OperationalError

from handrail_server.dashboard.server.postgresql import connection_quota


class DatabaseWrapper(base.DatabaseWrapper):
    _held: ExitStack | None = None

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if not self.pool:
            return super().get_new_connection(conn_params)
        with ExitStack() as held:
            if quota := connection_quota.get():
                if not quota.acquire(timeout=self.pool.timeout):
                    raise OperationalError("other requests have all the connections that this one may use")
                held.callback(quota.release)
            while _has_ended((connection := super().get_new_connection(conn_params)).fileno()):
                connection.close()
                self.pool.putconn(connection)
            self._held = held.pop_all()
        return connection

    def _close(self) -> None:
        with self._held or ExitStack():
            super()._close()  # type: ignore[misc]

    def _configure_connection(self, connection: Any) -> bool:
        super()._configure_connection(connection)  # type: ignore[misc]
        session = self.settings_dict["SESSION"]
        connection.execute(
            "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS given (name, value)",
            [list(session), list(session.values())],
        )
        return True  # Django then commits, if a transaction is open.


def _has_ended(socket: int) -> bool:
    """An idle connection becomes readable only when the server has closed it."""
    with selectors.PollSelector() as selector:
        selector.register(socket, selectors.EVENT_READ)
        return bool(selector.select(0))
