"""The locks of trees that one transaction has tried for, and what it saw in taking them."""

import msgspec

from handrail_server.agents.config.cache import VERSION_SQL
from handrail_server.runs import bulk
from handrail_server.tenants.base import clock

_LOCK_SQL = f"""
    WITH won AS (SELECT id, tenant_id, xmin FROM runs_conversation WHERE id IN (...) FOR NO KEY UPDATE SKIP LOCKED)
    SELECT {clock.POSTGRES_MS}, xid(pg_current_xact_id())::text, json_object_agg(id, xmin::text::bigint)::text, (
        SELECT json_object_agg(tenant_id, coalesce(({VERSION_SQL.format("tenant_id")}), 0))::text
        FROM (SELECT DISTINCT tenant_id FROM won) AS tenants
    ) FROM won
"""
_read_numbers = msgspec.json.Decoder(dict[int, int]).decode


class Locks:
    """On SQLite the transaction has the whole database to itself, so it wins each one and sees nothing."""

    def __init__(self) -> None:
        self.won: dict[int, bool] = {}
        """By root conversation."""
        self.transaction: int | None = None
        """PostgreSQL's id of this one."""
        self.written_by: dict[int, int] = {}
        """The transaction that last changed each root's row."""
        self.config_versions: dict[int, int] = {}
        """By tenant."""

    def try_for(self, root_ids: set[int]) -> int:
        """Returns the time, read after the locks are won, so that no tree's runs backwards."""
        if not bulk.on_postgres():
            self.won |= dict.fromkeys(root_ids, True)
            return clock.now_ms()
        ((now, transaction, written_by, versions),) = bulk.query_in(_LOCK_SQL, root_ids or {0})
        self.transaction = int(transaction)
        self.written_by |= _read_numbers(written_by or "{}")
        self.config_versions |= _read_numbers(versions or "{}")
        self.won |= {root_id: root_id in self.written_by for root_id in root_ids}
        return int(now + clock.skew_ms)
