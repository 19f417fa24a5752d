"""Moves a stopped installation from SQLite to PostgreSQL.

Nothing happens between the stop and the move. So unlike a restore, this doesn't need to treat any call as lost.
"""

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
    """Copies everything in one transaction, and returns the number of rows."""
    try:
        with closing(sqlite3.connect(path, timeout=20)) as lock, closing(sqlite3.connect(path)) as source:
            lock.execute("BEGIN IMMEDIATE")  # Block other commands. What they wrote from now on would not be moved.
            with databases.migrated(source, str(path)) as file, load_from(file, progress, {}) as rows:
                leases.end_hosted_leases()  # Free the hosted worker's calls, as the next start on SQLite would have.
                audit.record_for_installation(owner.name, "database.move", "installation", rows=rows)
    except sqlite3.Error as error:
        raise Conflict(f"Can't read {path}: {error}.") from None
    return rows
