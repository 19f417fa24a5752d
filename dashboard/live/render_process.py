"""A child process of the node that renders live pages, so that they don't compete with runs for the node's GIL.

The node sends pickled functions over a socket pair, and gets their results in the same order. The child only reads the
database. It exits when the socket closes, so it can't outlive the node.
"""

import asyncio
import contextlib
import gc
import logging
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import django
from django.conf import settings
from django.db import connection
from django.urls import get_resolver

from handrail_server.workers.hosted.config import GC_THRESHOLDS

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SIZE_BYTES = 4
_PATIENCE_SECONDS = 30
"""A child that takes this long to start or to answer is replaced."""
_RESTART_SECONDS = 10
IDLE_SECONDS = 300


class RenderProcess:
    """Use it only on the event loop."""

    def __init__(self) -> None:
        self._serving: asyncio.Task[None] | None = None
        self._requests: asyncio.StreamWriter | None = None
        """None until the child is ready."""
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._start_after = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def is_ready(self) -> bool:
        return self._requests is not None

    def keep_running(self) -> None:
        """Starts the child, unless it has only just failed. It is stopped when this has not been called for a while."""
        if (self._serving is None or self._serving.done()) and time.monotonic() >= self._start_after:
            self._serving = asyncio.create_task(self._serve())
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stop)

    def stop(self) -> None:
        if self._serving:
            self._serving.cancel()

    async def run(self, work: Callable[[], T]) -> T | None:
        """The result of `work`, or None if the child is not ready or `work` raised. The caller then does it itself."""
        if self._requests is None:
            return None
        try:
            request = _packed(work)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None  # Results are matched by their order, so only a request that was sent may wait for one.
        result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(result)
        self._requests.write(request)
        try:
            return await asyncio.wait_for(result, _PATIENCE_SECONDS)
        except TimeoutError:
            self.stop()
            return None

    async def _serve(self) -> None:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                child = _spawn(theirs)
        except OSError as error:
            ours.close()
            logger.warning("The process that renders live pages can't be started, so the node renders them: %s", error)
            self._start_after = time.monotonic() + _RESTART_SECONDS
            return
        results, requests = await asyncio.open_connection(sock=ours)
        try:
            requests.write(_packed((settings.DATABASES["default"], settings.OWN_URL)))
            await asyncio.wait_for(_next_result(results), _PATIENCE_SECONDS)
            self._requests = requests
            while True:
                result = await _next_result(results)
                if not (waiting := self._waiting.popleft()).done():
                    waiting.set_result(result)
        except (asyncio.IncompleteReadError, OSError):
            logger.warning("The process that renders live pages has ended. The node renders them until it is back")
            self._start_after = time.monotonic() + _RESTART_SECONDS
        finally:
            self._requests = None
            while self._waiting:
                if not (waiting := self._waiting.popleft()).done():
                    waiting.set_result(None)
            requests.close()
            child.kill()
            await asyncio.to_thread(child.wait)


RENDER_PROCESS = RenderProcess()


def _spawn(channel: socket.socket) -> "subprocess.Popen[bytes]":
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}  # It must find the node's settings.
    # It has a session of its own, so the terminal's Ctrl-C doesn't reach it.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__], stdin=channel.fileno(), env=env, start_new_session=True
    )


def _packed(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(_SIZE_BYTES) + data


async def _next_result(results: asyncio.StreamReader) -> Any:
    return pickle.loads(await results.readexactly(int.from_bytes(await results.readexactly(_SIZE_BYTES))))


def _main() -> None:
    channel = socket.socket(fileno=sys.stdin.fileno())
    requests = channel.makefile("rb")

    def receive() -> Any:
        return pickle.loads(requests.read(int.from_bytes(requests.read(_SIZE_BYTES))))

    database, own_url = receive()
    database["OPTIONS"].pop("pool", None)
    settings.DATABASES["default"], settings.OWN_URL = database, own_url
    django.setup()
    get_resolver().check()  # This imports every view.
    gc.set_threshold(*GC_THRESHOLDS)
    gc.freeze()
    channel.sendall(_packed("ready"))
    while True:
        work = receive()
        try:
            result = _packed(work())
        except Exception:
            connection.close()
            result = _packed(None)
        channel.sendall(result)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _main()
    os._exit(0)
