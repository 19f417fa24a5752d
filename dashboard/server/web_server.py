"""Starts and stops a server: daphne, the node's background threads, and live updates."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import Callable

from channels.layers import get_channel_layer
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard import routing
from handrail_server.dashboard.live.broadcast import Broadcaster
from handrail_server.dashboard.server.daphne_limits import EVENT_LOOP, LimitedServer
from handrail_server.runs.background import run_in_thread
from handrail_server.tenants.vault import node_key_check
from handrail_server.workers.node import Node

logger = logging.getLogger(__name__)


class Server:
    def __init__(self, host: str, port: int) -> None:
        """Registers the node and opens the port. Port 0 picks a free one."""
        _warn_of_changed_secrets()
        # Registering may wait, so it comes before listening. Meanwhile a proxy can send requests to another node.
        lease = node_key_check.register_node(f"process {os.getpid()} on {socket.gethostname()}")
        try:
            self._socket = _listen(host, port)
        except ImproperlyConfigured:
            node_key_check.end_node_lease(lease)
            raise
        bound, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        if address.is_unspecified:
            address = ipaddress.ip_address("::1" if address.version == 6 else "127.0.0.1")
            if not settings.PUBLIC_URL:
                settings.ALLOWED_HOSTS.append("*")
        reachable = f"[{address}]" if address.version == 6 else str(address)
        settings.ALLOWED_HOSTS += [host, reachable]
        self.local_url = f"http://{reachable}:{port}"
        self.url: str = settings.PUBLIC_URL or self.local_url
        settings.OWN_URL = self.url
        self.only_local = ipaddress.ip_address(bound).is_loopback and not settings.PUBLIC_URL
        self.node = Node(lease, self.stop)
        self.before_draining: list[Callable[[], None]] = []
        self._loop = EVENT_LOOP
        self._live_updates: asyncio.Task[None]
        self._stopping: asyncio.Task[None] | None = None

    def run(self, when_serving: Callable[[], None]) -> None:
        """Serves until `stop` is called. Calls `when_serving` on another thread, as soon as runs can be started."""
        self._daphne = LimitedServer(
            routing.application(self.node),
            self._socket,
            signal_handlers=False,
            websocket_timeout=-1,
            ping_interval=20,
            ping_timeout=55,
            server_name="handrail",
        )
        allow_private = self.only_local if settings.ALLOW_PRIVATE_URLS is None else settings.ALLOW_PRIVATE_URLS
        self.node.start(self.local_url, allow_private)
        self._live_updates = self._loop.create_task(_send_live_updates())
        started = self._loop.create_task(run_in_thread(when_serving))
        started.add_done_callback(lambda task: self.stop() if task.exception() else None)
        self._daphne.run()
        if started.done():
            started.result()
        if self.node.fault:
            raise self.node.fault

    def stop(self) -> None:
        """Drains the node, and then makes `run` return. Any thread may call it, and so may a signal handler."""

        async def drain() -> None:
            try:
                for step in (*self.before_draining, self.node.drain):
                    await run_in_thread(step)
            finally:
                self._live_updates.cancel()
                await asyncio.wait([self._live_updates], timeout=1)
                self._daphne.stop()

        def begin() -> None:
            self._stopping = self._stopping or self._loop.create_task(drain())

        self._loop.call_soon_threadsafe(begin)


async def _send_live_updates() -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Broadcaster().run())
            if settings.REDIS_URL:
                tasks.create_task(get_channel_layer().relay())  # type: ignore[union-attr]
    except Exception:
        logger.exception("Live updates have stopped. Pages and streams now find changes only by polling")


def _warn_of_changed_secrets() -> None:
    """A changed secret is not an error, because a secret that has leaked must be changed."""
    for setting in node_key_check.changed_secrets():
        logger.warning(
            "%s is not the one that the last node started with. Unless you meant to change it, go back to that one, "
            "or sessions and secrets from other nodes and earlier starts won't work on this one.",
            setting,
        )


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ImproperlyConfigured(
            f"Can't listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    listener.setblocking(False)
    return listener
