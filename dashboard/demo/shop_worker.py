"""The demo's worker. It runs examples/shop.py on a thread of the server, and connects like any other worker."""

import os
import runpy
import threading
import time

from django.conf import settings

from handrail import Worker
from handrail_server.tenants.base.errors import Unauthorized
from handrail_server.tenants.keys import api_keys, authentication
from handrail_server.tenants.roles import Actor

_JOIN_SECONDS = 30


class ShopWorker:
    def __init__(self, url: str) -> None:
        self._url = url
        self._serving: tuple[Worker, threading.Thread] | None = None
        self.closed = threading.Event()

    def open(self, actor: Actor) -> None:
        """Start the worker, and wait until it has connected, so that the first run is offered its tools."""
        worker = Worker(self._url, _worker_key(actor))
        example = runpy.run_path(str(settings.ASSETS_DIR / "examples/shop.py"))
        example["offer_shop"](worker, settings.DATA_DIR / "demo-shop.sqlite3")
        thread = threading.Thread(target=worker.run, name="demo shop", daemon=True)
        thread.start()
        self._serving = worker, thread
        deadline = time.monotonic() + _JOIN_SECONDS
        while thread.is_alive() and not worker.connected and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        self.closed.set()
        if self._serving:
            worker, thread = self._serving
            worker.drain()
            thread.join(5)


def _worker_key(actor: Actor) -> str:
    """The worker's API key. It is stored in the data folder, so that a restart doesn't create another."""
    settings.DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(settings.DATA_DIR / "demo-worker-key", os.O_RDWR | os.O_CREAT, 0o600), "r+") as key_file:
        try:
            authentication.get_active_key(secret := key_file.read())
        except Unauthorized:
            _, secret = api_keys.create_key(actor, "demo-shop", "worker")
            key_file.seek(0)
            key_file.write(secret)
            key_file.truncate()
    return secret
