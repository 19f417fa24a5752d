"""Reads and writes the files in a release's folder, including its databases."""

import contextlib
import gzip
import json
import sqlite3
import subprocess
from pathlib import Path

import psycopg

from tests.support import databases

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/openapi.json"))
DATABASE = "postgresql" if databases.POSTGRES else "sqlite"


def read(path):
    return json.loads(path.read_text())


def write(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def as_far_as(new, old):
    """`new` without what was added after `old`: keys at any depth, and items at the end of a list."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list):
        return [as_far_as(*pair) for pair in zip(new, old, strict=False)]
    return new


def save_database(server, release):
    if databases.POSTGRES:
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", server.env["HANDRAIL_DATABASE_URL"]]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines(keepends=True)
        content = b"".join(line for line in lines if not line.startswith((b"\\restrict", b"\\unrestrict")))
    else:
        with contextlib.closing(sqlite3.connect(server.folder / "data/handrail.sqlite3")) as database:
            database.execute("VACUUM INTO ?", [str(copy := server.folder / "copy.sqlite3")])
        content = copy.read_bytes()
    (release / f"{DATABASE}.gz").write_bytes(gzip.compress(content, mtime=0))


def load_database(release, server):
    """Gives the server the database exactly as the release left it, so the server has to migrate it."""
    content = gzip.decompress((release / f"{DATABASE}.gz").read_bytes())
    if databases.POSTGRES:
        with psycopg.connect(server.env["HANDRAIL_DATABASE_URL"]) as database:
            database.execute(content)
    else:
        (server.folder / "data").mkdir(mode=0o700)
        (server.folder / "data/handrail.sqlite3").write_bytes(content)
