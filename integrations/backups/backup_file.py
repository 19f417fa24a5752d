"""A backup is an SQLite file, whichever database it came from.

Its header holds a mark that says that it was finished and, as `user_version`, a checksum of the rest.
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
    file.execute("CREATE TABLE handrail_backup (taken_at text)")
    file.execute("INSERT INTO handrail_backup VALUES (?)", [taken_at.isoformat()])
    file.commit()
    file.execute(f"PRAGMA user_version = {_checksum(path)}")
    file.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def taken_at(file: sqlite3.Connection) -> datetime:
    return datetime.fromisoformat(file.execute("SELECT taken_at FROM handrail_backup").fetchone()[0])


def is_backup(path: Path) -> bool:
    return path.is_file() and _whole_size(path) is not None


def connect(path: Path) -> sqlite3.Connection:
    """Only for reading, and with no check."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)


@contextmanager
def open_verified(path: Path) -> Iterator[sqlite3.Connection]:
    """Only for reading, once it is known to be whole."""
    if not path.is_file():
        raise Conflict(f"There is no file {path}.")
    if (whole := _whole_size(path)) is None:
        raise Conflict(f"{path} is not a backup. `handrail backup FILE` makes one.")
    if (size := path.stat().st_size) < whole:
        raise Conflict(f"{path} is cut short: it has {size:,} of its {whole:,} bytes. Copy it again.")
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
    """SQLite checks only a file's structure, and would read a damaged amount as another one. Never 0, which is none."""
    crc = 0
    with path.open("rb") as file:
        file.seek(_HEADER_BYTES)
        while piece := file.read(2**20):
            crc = zlib.crc32(piece, crc)
    return crc % (2**31 - 1) + 1


def _whole_size(path: Path) -> int | None:
    """None if it is no backup. The offsets are those of https://sqlite.org/fileformat.html."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header.startswith(b"SQLite format 3\0") or int.from_bytes(header[68:72]) != APPLICATION_ID:
        return None
    return int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
