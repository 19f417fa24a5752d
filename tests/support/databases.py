"""Throwaway databases, and the migrated templates that they are copied from.

Tests use SQLite, unless HANDRAIL_TEST_POSTGRES holds the URL of a PostgreSQL server. Migrating an empty database takes
several seconds, so a test run does it once for each kind of database, and its processes share the result.
"""

import os
import secrets
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from filelock import FileLock

POSTGRES = os.environ.get("HANDRAIL_TEST_POSTGRES", "")
SQLITE_FILE = "handrail.sqlite3"

_TEMPLATES_VARIABLE = "HANDRAIL_TEST_TEMPLATES"


def unused_url():
    """The URL of a PostgreSQL database that does not exist yet."""
    return _url_of(f"handrail_test_{secrets.token_hex(6)}")


@contextmanager
def created(url, options=""):
    """An empty PostgreSQL database at `url`, which is dropped at the end of the block."""
    _create(url, options)
    try:
        yield url
    finally:
        _drop(url)


@contextmanager
def shared_templates():
    """Keeps the templates for one test run. pytest's main process removes them, and its workers only use them."""
    if _TEMPLATES_VARIABLE in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="handrail_template_") as folder:
        os.environ[_TEMPLATES_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_TEMPLATES_VARIABLE]
            if POSTGRES:
                _drop(_url_of(Path(folder).name))


def copy_template(env):
    """Fills the database that these HANDRAIL_* variables name with the migrated template, unless it has tables."""
    if url := env.get("HANDRAIL_DATABASE_URL"):
        with psycopg.connect(url) as database:
            is_empty = not database.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchone()
        if is_empty:
            _drop(url)
            _create(url, f"TEMPLATE {_template('postgresql').name}")
        return
    data_dir = Path(env["HANDRAIL_DATA_DIR"])
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path := data_dir / SQLITE_FILE).exists():
        path.touch(mode=0o600)
    if not path.stat().st_size:
        template = _template("sqlite") / SQLITE_FILE
        with closing(sqlite3.connect(template)) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)


def _template(kind):
    """Migrates the template, unless another process has. Returns its folder, whose name the PostgreSQL one has too."""
    folder = Path(os.environ[_TEMPLATES_VARIABLE])
    with FileLock(folder / "lock"):
        if not (migrated := folder / f"{kind}-is-migrated").exists():
            url = _url_of(folder.name) if kind == "postgresql" else ""
            if url:
                _drop(url)  # An earlier attempt may have failed halfway.
                _create(url)
            env = os.environ | {"HANDRAIL_DATA_DIR": str(folder), "HANDRAIL_DATABASE_URL": url}
            command = [sys.executable, "-m", "handrail_server.dashboard.cli", "migrate"]
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            migrated.touch()
    return folder


def _url_of(name):
    return urlsplit(POSTGRES)._replace(path=f"/{name}").geturl()


def _create(url, options=""):
    with psycopg.connect(POSTGRES, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {urlsplit(url).path[1:]} {options}")


def _drop(url):
    with psycopg.connect(POSTGRES, autocommit=True) as server:
        server.execute(f"DROP DATABASE IF EXISTS {urlsplit(url).path[1:]} WITH (FORCE)")
