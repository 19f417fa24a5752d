"""Runs the hosted worker as a child process, and restarts it when it dies or hangs."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO

from handrail.wire import to_json
from handrail_server.workers.hosted.config import WorkerConfig

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 30

_INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SYSTEMROOT", "PYTHONPATH", "HOME", "LD_LIBRARY_PATH")
"""Only what Python needs to start, so that no provider's library finds a key, a URL or a header in the environment."""


class Supervisor:
    def __init__(self, config: WorkerConfig, is_connected: Callable[[], bool]) -> None:
        self._is_connected = is_connected
        self._config = config
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._keep_alive, name="supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> None:
        """Gives the worker up to `seconds` to finish its calls, and then kills it."""
        with self._lock:
            self._stopped.set()
            process = self._process
        if process:
            process.terminate()
            self._thread.join(seconds)
            process.kill()

    def _keep_alive(self) -> None:
        pause = 0.1
        while True:
            with self._lock:
                if self._stopped.is_set():
                    return
                self._process = process = self._spawn()
            began = time.monotonic()
            assert process.stdin
            # The worker exits when this pipe closes. So it can't outlive the node, however the node ends.
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(to_json(self._config).encode() + b"\n")
                process.stdin.flush()
                self._watch(process)
            if not self._stopped.is_set():
                logger.warning("The hosted worker ended with status %s, and is started again", process.wait())
            pause = 0.1 if time.monotonic() - began > 30 else min(pause * 2, 10)
            self._stopped.wait(pause)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        """Returns when the process has ended. A worker that hangs fails the socket's pings, and is then killed here."""
        seen = time.monotonic()
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
                return
            if self._is_connected():
                seen = time.monotonic()
            elif time.monotonic() - seen > PATIENCE_SECONDS:
                logger.warning("The hosted worker has not been connected for %s s, so it is killed", PATIENCE_SECONDS)
                process.kill()

    @staticmethod
    def _spawn() -> subprocess.Popen[bytes]:
        environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        # -P keeps the working directory off the import path, so that no file there can replace a module.
        command = [sys.executable, "-P", "-m", "handrail_server.workers.hosted"]
        pipes = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipes, stdout=subprocess.DEVNULL, stderr=pipes, env=environment)
        threading.Thread(target=_relay_log, args=[process.stderr], name="hosted log", daemon=True).start()
        return process


def _relay_log(lines: IO[bytes]) -> None:
    """Copies the worker's stderr to the node's log, so that all lines have one format."""
    with lines:
        for line in lines:
            logging.getLogger("handrail.hosted").warning("%s", line.decode(errors="replace").rstrip())
