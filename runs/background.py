"""A thread that repeats one chore, and outlasts the database being away."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

logger = logging.getLogger(__name__)


class Background:
    def __init__(self, name: str, chore: Callable[[], float]) -> None:
        """`chore` returns how many seconds may pass before it runs again."""
        self._chore = chore
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def stop(self, seconds: float = 5) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(seconds)

    def _repeat(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                pause = self._chore()
            except Exception:
                logger.exception("The %s failed, and will try again", self._thread.name)
                connection.close()
                self._stopped.wait(0.5)
            else:
                if not self._stopped.is_set():
                    self._woken.wait(pause)
        connection.close()
