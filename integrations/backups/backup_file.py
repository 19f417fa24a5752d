"""The format of a backup: an SQLite file, even if the installation uses PostgreSQL.

Two fields of SQLite's header are set last. `application_id` marks the file as a finished backup, and `user_version`
holds a checksum of everything after the header.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from handrail_server.tenants.base.errors import Conflict

APPLICATION_ID = int.from_bytes(b"HrBk")
_HEADER_BYTES = 100


def mark_complete(file: sqlite3.Connection, path: Path, taken_at: datetime) -> None:
    """Stores the time of the snapshot, the checksum and the mark. Nothing may be written to the file afterwards."""
    file.execute("CREATE TABLE handrail_backup (taken_at text)")
    file.execute("INSERT INTO handrail_backup VALUES (?)", [taken_at.isoformat()])
    file.commit()
    file.execute(f"PRAGMA user_version = {_checksum(path)}")
    file.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def taken_at(file: sqlite3.Connection) -> datetime:
    return datetime.fromisoformat(file.execute("SELECT taken_at FROM handrail_backup").fetchone()[0])


def is_backup(path: Path) -> bool:
    return path.is_file() and _expected_size(path) is not None


def connect(path: Path) -> sqlite3.Connection:
    """Opens a backup read-only, without verifying it."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)


@contextmanager
def open_verified(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a backup read-only. Raises Conflict if it is incomplete, damaged or changed."""
    if not path.is_file():
        raise Conflict(f"There is no file {path}.")
    if (expected := _expected_size(path)) is None:
        raise Conflict(f"{path} is not a backup. `handrail backup FILE` makes one.")
    if (size := path.stat().st_size) < expected:
        raise Conflict(f"{path} is cut short: it has {size:,} of its {expected:,} bytes. Copy it again.")
    with closing(connect(path)) as file:
        try:
            (finding,) = file.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            finding = str(error)
        if finding != "ok":
            raise Conflict(f"{path} is damaged ({finding.splitlines()[-1]}). Use another copy.")
        if file.execute("PRAGMA user_version").fetchone()[0] not in (0, _checksum(path)):
            raise Conflict(
                f"{path} has changed since it was written. Use another copy or, to restore it as it is, "
                "run `PRAGMA user_version = 0` on it with sqlite3."
            )
        yield file


def _checksum(path: Path) -> int:
    """A CRC of the file after its header. It is never 0, because 0 means that there is no checksum.

    SQLite's own check covers only the file's structure, and would not notice a damaged value.
    """
    crc = 0
    with path.open("rb") as file:
        file.seek(_HEADER_BYTES)
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return crc % (2**31 - 1) + 1


def _expected_size(path: Path) -> int | None:
    """The size that the file's header says it has, or None if the file is not a backup.

    The offsets are from https://sqlite.org/fileformat.html.
    """
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header.startswith(b"SQLite format 3\0") or int.from_bytes(header[68:72]) != APPLICATION_ID:
        return None
    return int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
