import asyncio
import contextlib
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from handrail_server.dashboard.live.redis_layer import Relay
from handrail_server.tenants.base import pubsub
from tests.support.needs import need
from tests.support.waiting import until


@pytest.fixture
def redis_socket():
    need(shutil.which("redis-server"), "Install redis-server to test the relay between nodes.")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        yield Path(folder, "redis")


@contextlib.contextmanager
def redis_at(path):
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, cwd=path.parent, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def relaying(url):
    """Returns the hints that it brings in, which stay out of this process's own listeners."""
    brought, loop = [], asyncio.new_event_loop()
    task = loop.create_task(Relay(url, deliver=brought.append).run())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])], daemon=True)
    thread.start()
    try:
        yield brought
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(30)
        assert not thread.is_alive(), "the relay did not stop"
        loop.close()


def test_hints_cross_between_nodes_and_do_so_again_after_redis_was_down(redis_socket, caplog):
    url = f"unix://{redis_socket}"
    with relaying(url), relaying(url) as brought:
        until(lambda: "Redis is out of reach" in caplog.text)
        for hint in (
            pubsub.Changed(-1, frozenset({"runs"}), frozenset({5})),
            pubsub.TextDelta(-1, 5, 1, 1, 0, "Hello"),
        ):
            with redis_at(redis_socket):
                until(lambda hint=hint: pubsub.publish(hint) or hint in brought)
    assert [record.message for record in caplog.records if record.name.startswith("channels_redis")] == []
