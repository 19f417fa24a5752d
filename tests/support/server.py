"""A real `handrail serve` process with a database of its own, which a test can kill and start again."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys

import httpx2
import psycopg

from tests.support import databases
from tests.support.api import Api
from tests.support.waiting import until

HANDRAIL = [sys.executable, "-m", "handrail_server.dashboard.cli"]


class Server:
    def __init__(self, folder, handrail=HANDRAIL, beside=None):
        """With `beside`, it is another node of that server's installation."""
        self.folder, self._handrail, self._beside = folder, handrail, beside
        self.env = {**os.environ, "HANDRAIL_DATA_DIR": str(folder / "data")}
        self.process, self.port = None, 0
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        if self._beside:
            self.env = dict(self._beside.env)
        elif databases.POSTGRES:
            self.env["HANDRAIL_DATABASE_URL"] = self._stack.enter_context(databases.created(databases.unused_url()))
        self._stack.callback(self.kill)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *arguments):
        """Returns once it is ready. It comes back on the port that it had before."""
        self.folder.mkdir(exist_ok=True)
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
        """The pattern's group, once the server has printed it."""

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
        command = [*self._handrail, *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.folder, input=stdin, text=True, capture_output=True, timeout=90
        )

    def command(self, *arguments, stdin=""):
        """What a `handrail` command printed. It must succeed."""
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def database(self):
        """A connection of the test's own, on which each statement commits, for a `with` block."""
        if url := self.env.get("HANDRAIL_DATABASE_URL"):
            return psycopg.connect(url, autocommit=True)
        return contextlib.closing(sqlite3.connect(self.folder / "data/handrail.sqlite3", 20, isolation_level=None))

    def api(self, slug="acme", create=True):
        """An admin's REST client for a tenant."""
        if create:
            self.command("tenant", "create", slug)
        key = self.command("key", "create", "--tenant", slug, "--role", "admin")
        return self._stack.enter_context(Api(self.url, key))
