"""Moving a stopped installation from SQLite to PostgreSQL. No time is lost, so unlike a restore it doubts nothing."""

import sqlite3
from contextlib import closing
from pathlib import Path

from handrail_server.integrations.backups import databases
from handrail_server.integrations.backups.loading import Progress, load_from
from handrail_server.runs.tasks import leases
from handrail_server.tenants import audit
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.roles import Owner


def move_from(owner: Owner, path: Path, progress: Progress) -> int:
    """All or nothing. Gives the count of rows."""
    try:
        with closing(sqlite3.connect(path, timeout=20)) as lock, closing(sqlite3.connect(path)) as source:
            lock.execute("BEGIN IMMEDIATE")  # What a command wrote from now on would be left behind.
            with databases.migrated(source, str(path)) as file, load_from(file, progress, {}) as rows:
                leases.strand_hosted()  # As the next start on SQLite would have.
                audit.record_for_installation(owner.name, "database.move", "installation", rows=rows)
    except sqlite3.Error as error:
        raise Conflict(f"Can't read {path}: {error}.") from None
    return rows
