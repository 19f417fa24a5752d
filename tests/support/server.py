"""A real `handrail serve` process with a database of its own, which a test can kill and start again."""

import contextlib
import os
import re
import secrets
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx2
import psycopg

from handrail_server.tenants.base.tokens import digest
from tests.support import databases
from tests.support.api import Api
from tests.support.waiting import until

HANDRAIL = [sys.executable, "-m", "handrail_server.dashboard.cli"]


class Server:
    """A context manager. Tests may change `env` before each start or command.

    `handrail` is the command to run. With `beside`, this is another node of that server's installation.

    An empty database is filled from the migrated template at the first start. With `migrates`, the server migrates it
    itself, as it does for a user. Nodes that are set up beside each other before either starts do that too.
    """

    def __init__(self, folder, handrail=HANDRAIL, beside=None):
        self.folder, self._handrail, self._beside = folder, handrail, beside
        self.env = {**os.environ, "HANDRAIL_DATA_DIR": str(folder / "data")}
        self.process, self.port = None, 0
        self.migrates = False
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        if self._beside:
            self.env = dict(self._beside.env)
            self.migrates = self._beside.migrates = True
        elif databases.POSTGRES:
            self.env["HANDRAIL_DATABASE_URL"] = self._stack.enter_context(databases.created(databases.unused_url()))
        self._stack.callback(self.kill)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *arguments):
        """Returns once the server is ready. After a restart, it has the same port as before."""
        self.folder.mkdir(exist_ok=True)
        if not self.migrates and not self.process:
            databases.copy_template(self.env)
        command = [*self._handrail, "serve", "--port", str(self.port), *arguments]
        with open(self.folder / "stdout", "w") as out, open(self.folder / "stderr", "a") as err:
            self.process = subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=out, stderr=err)
        printed_port = int(self.printed(r"serving at http://\S+:(\d+)"))
        self.port = self.port or printed_port
        self.url = f"http://127.0.0.1:{self.port}"
        with httpx2.Client(trust_env=False, verify=False) as http:
            until(lambda: http.get(f"{self.url}/readyz", timeout=30).is_success, 60)
        return self

    def printed(self, pattern):
        """Waits until the server has printed something that matches, and returns the pattern's first group."""

        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, (self.folder / "stdout").read_text())

        return until(found, 60)[1]

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def run(self, *arguments, stdin=""):
        """Runs a `handrail` command on this installation, and returns the finished process."""
        command = [*self._handrail, *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.folder, input=stdin, text=True, capture_output=True, timeout=90
        )

    def command(self, *arguments, stdin=""):
        """Runs a `handrail` command that must succeed, and returns what it printed."""
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def database(self):
        """A direct connection to the server's database, for a `with` block. Each statement commits at once."""
        if url := self.env.get("HANDRAIL_DATABASE_URL"):
            return psycopg.connect(url, autocommit=True)
        path = Path(self.env["HANDRAIL_DATA_DIR"], databases.SQLITE_FILE)
        return contextlib.closing(sqlite3.connect(path, timeout=20, isolation_level=None))

    def wait_until_chained(self):
        """Waits until every audit entry is in the chain. The chain's key is then among the stored secrets."""
        with self.database() as database:
            until(lambda: not database.execute('SELECT 1 FROM tenants_auditentry WHERE "position" IS NULL').fetchall())

    def api(self, slug="acme", create=True):
        """A REST client with a new admin key of a tenant. The server must be running."""
        with self._temporary_owner() as owner:
            if create:
                key = owner.post("/tenants", slug=slug)["key"]
            else:
                key = owner.post("/keys", headers={"Handrail-Tenant": slug}, role="admin")["key"]
        return self._stack.enter_context(Api(self.url, key))

    @contextlib.contextmanager
    def _temporary_owner(self):
        """The key goes straight into the database, because each `handrail` command takes over a second to start."""
        key = f"hr_{secrets.token_urlsafe(32)}"
        with self.database() as database, Api(self.url, key) as owner:
            database.execute(
                "INSERT INTO tenants_apikey (name, role, digest, last_four, inserted_at, updated_at) "
                f"VALUES ('tests', 'owner', '{digest(key)}', '{key[-4:]}', CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)"
            )
            yield owner
            database.execute(f"DELETE FROM tenants_apikey WHERE digest = '{digest(key)}'")
