"""The processes of a campaign. Each can be killed, frozen and started again."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psycopg

from tests.support.waiting import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Process:
    def __init__(self, name, command, folder, **options):
        self.name, self.log = name, folder / f"{name}.log"
        self._command, self._options = [str(part) for part in command], options
        self.popen = None

    def start(self):
        with open(self.log, "a") as log:
            self.popen = subprocess.Popen(self._command, **{"stdout": log, "stderr": log, **self._options})
        return self

    @property
    def is_alive(self):
        return self.popen.poll() is None

    def kill(self):
        self.end(signal.SIGKILL)

    def end(self, number):
        self.popen.send_signal(number)
        return self.popen.wait(90)

    @contextlib.contextmanager
    def frozen(self):
        self.popen.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.popen.send_signal(signal.SIGCONT)


class Postgres(Process):
    """A PostgreSQL server that only this campaign uses, with default durability."""

    def __init__(self, folder):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        if not found:
            sys.exit("Install PostgreSQL, or pass --sqlite.")
        initdb, data, self.port = Path(found).resolve(), folder / "postgres", free_port()
        data.mkdir()
        owner = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            folder.chmod(0o711)
            shutil.chown(data, "nobody")
            owner["user"] = "nobody"
        flags = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, "-D", data, *flags], stdout=subprocess.DEVNULL, check=True, **owner)
        command = [initdb.parent / "postgres", "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", data]
        super().__init__("postgres", command, folder, **owner)
        self.url = url_of_postgres(self.port)

    def start(self):
        def answers():
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
                return True

        super().start()
        until(answers, 120)
        return self

    def kill(self):
        """Stops the server without a checkpoint, so that the next start has to recover as after a crash."""
        self.end(signal.SIGQUIT)


def url_of_postgres(port):
    return f"postgresql://postgres@127.0.0.1:{port}/postgres?sslmode=disable"


def redis(folder, port):
    if not shutil.which("redis-server"):
        sys.exit("Install redis-server, or pass --sqlite.")
    return Process("redis", ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], folder, cwd=folder)
