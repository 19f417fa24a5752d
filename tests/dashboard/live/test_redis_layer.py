"""The channel layer of several nodes, on a real Redis. Each `Node` here has a layer of its own, as a process would."""

import asyncio
import contextlib
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from handrail_server.dashboard.live.redis_layer import RedisChannelLayer
from tests.support.needs import need
from tests.support.waiting import until


@pytest.fixture
def redis_socket():
    need(shutil.which("redis-server"), "Install redis-server to test the channel layer of several nodes.")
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


class Node:
    """A layer on its own event loop, with one member in the group `watchers`."""

    def __init__(self, url):
        self.heard = []
        self._layer, self._loop = RedisChannelLayer(url), asyncio.new_event_loop()

    def __enter__(self):
        self._task = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[asyncio.wait([self._task])])
        self._thread.start()
        until(lambda: "watchers" in self._layer.groups)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(30)
        assert not self._thread.is_alive(), "the relay did not stop"
        self._loop.close()

    def send(self, text, group="watchers"):
        sending = self._layer.group_send(group, {"type": "text.delta", "text": text})
        asyncio.run_coroutine_threadsafe(sending, self._loop).result(10)

    async def _run(self):
        channel = await self._layer.new_channel()
        await self._layer.group_add("watchers", channel)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._layer.relay())
            while True:
                self.heard.append((await self._layer.receive(channel))["text"])


def test_messages_cross_between_nodes_and_do_so_again_after_redis_was_down(redis_socket, caplog):
    url = f"unix://{redis_socket}"
    with Node(url) as sender, Node(url) as other:
        until(lambda: "Redis is out of reach" in caplog.text)
        for text in ("before the outage", "after it"):
            with redis_at(redis_socket):
                until(lambda text=text: sender.send(text) or text in other.heard)
    assert [record.message for record in caplog.records if record.name.startswith("channels_redis")] == []


def test_a_node_hears_itself_while_redis_is_down(redis_socket, caplog):
    with Node(f"unix://{redis_socket}") as node:
        until(lambda: "Redis is out of reach" in caplog.text)
        node.send("still live")
        assert until(lambda: node.heard) == ["still live"]


def test_a_message_reaches_only_its_group_and_each_member_once(redis_socket):
    url = f"unix://{redis_socket}"
    with redis_at(redis_socket), Node(url) as first, Node(url) as second:
        until(lambda: first.send("hello") or second.send("hi") or ("hello" in second.heard and "hi" in first.heard))
        first.send("not for watchers", group="others")
        first.send("once")
        until(lambda: "once" in second.heard)
        second.send("last")
        until(lambda: "last" in first.heard)
    for node in (first, second):
        assert [text for text in node.heard if text not in ("hello", "hi", "last")] == ["once"]


def test_an_installation_on_another_redis_database_hears_nothing(redis_socket):
    url = f"unix://{redis_socket}"
    with redis_at(redis_socket), Node(f"{url}?db=1") as theirs, Node(url) as sender, Node(f"{url}?db=0") as ours:
        until(redis_socket.exists)
        until(lambda: sender.send("For our eyes") or len(ours.heard) >= 5)
    assert theirs.heard == []
