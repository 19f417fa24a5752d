"""Sessions with MCP servers.

A conversation's calls to one server share a session, since the server may keep state in it. A session stays connected
between calls, because some servers end a session whose client doesn't answer their pings.
"""

import asyncio
import contextlib
import contextvars
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import anyio
from mcp import Client
from mcp.client import ClientMiddleware
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from handrail.wire import MIB, McpEndpoint, ToolTask
from handrail_server.workers.hosted.mcp.failures import HandshakeFailed
from handrail_server.workers.hosted.mcp.http_client import MAX_REPLY_BYTES, McpHttpClient, Progress, current_progress
from handrail_server.workers.hosted.mcp.results import normalize_content
from handrail_server.workers.hosted.outbound import Outbound

IDLE_SECONDS = 30 * 60
MAX_IDLE = 256
MAX_IDLE_PER_TENANT = 64
"""These limits count only idle sessions. The worker's concurrency limits those with a call in flight."""
CLOSE_SECONDS = 2

_HANDRAIL = Implementation(name="handrail", version=version("handrail"))


class Session:
    """One MCP session. It has its own asyncio task, because the library needs the same task to open and close it."""

    def __init__(self, outbound: Outbound, server: McpEndpoint, middleware: Sequence[ClientMiddleware]) -> None:
        self.was_used = False
        self._server = server
        self._http = McpHttpClient(outbound, server)
        transport = streamable_http_client(
            server.url,
            http_client=self._http,
            # Lower than the HTTP client's own limit, because the library would hide that limit's error.
            max_sse_event_size=MAX_REPLY_BYTES - MIB // 4,
            keep_open_on_network_error=True,
        )
        # Validation would discard results that fail their schema, and run the server's regexes on this event loop.
        self._client = Client(
            transport, client_info=_HANDRAIL, middleware=middleware, cache=None, validate_tool_results=False
        )
        self._handshake = Progress()
        self._handshake_ended = asyncio.Event()
        self._error: BaseException = ConnectionError("the session was closed")
        self._is_open = self._should_close = False
        self._calls_in_flight = 0
        self._closing = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    @property
    def may_hold_state(self) -> bool:
        """A server can keep state between calls only if it gave the session an id."""
        return self._http.has_session_id

    @property
    def is_open(self) -> bool:
        return self._is_open and not self._should_close

    def can_serve(self, server: McpEndpoint) -> bool:
        """False once the session has ended, or the server's URL or credential has changed."""
        own = self._server
        is_same = (own.url, own.secret, own.auth_header) == (server.url, server.secret, server.auth_header)
        return is_same and not self._should_close and not self.task.done()

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """Wait for the handshake, and keep the session open while the block runs."""
        self._calls_in_flight += 1
        try:
            await self._handshake_ended.wait()
            if not self._is_open:
                raise HandshakeFailed(self._error, self._handshake.status)
            yield self._client
        finally:
            self._calls_in_flight -= 1
            self._close_if_unused()

    def close(self) -> None:
        """End the session in the background, once its calls in flight have finished."""
        self._should_close = True
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._should_close and not self._calls_in_flight and not self._closing.is_set():
            self._closing.set()
            self._lifetime.deadline = anyio.current_time() + (CLOSE_SECONDS if self._is_open else 0)

    async def _run(self) -> None:
        current_progress.set(self._handshake)
        try:
            # `Task.cancel` would interrupt only one await. A cancel scope also interrupts the library's cleanup.
            with self._lifetime:
                async with self._client:
                    self._is_open = True
                    self._handshake_ended.set()
                    await self._closing.wait()
        except Exception as error:
            self._error = error
        finally:
            self._is_open = False
            self._handshake_ended.set()


@dataclass
class Slot:
    """Holds one conversation's session with one server. If the session ends, the next call opens another."""

    tenant: str
    state_was_lost: bool
    """An earlier session has ended, and the model has not been told yet."""
    session: Session | None = None
    calls: int = 0
    idle_timer: asyncio.TimerHandle | None = None


class SessionPool:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._slots: dict[tuple[str, str], Slot] = {}
        """Keyed by tenant and session name. The least recently used slot comes first."""
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, server: McpEndpoint, middleware: Sequence[ClientMiddleware]) -> Session:
        """Open a session that belongs to no slot yet. The caller must close it."""
        session = Session(self._outbound, server, middleware)
        self._tasks.add(session.task)
        session.task.add_done_callback(self._tasks.discard)
        return session

    @contextlib.contextmanager
    def slot_for(self, task: ToolTask) -> Iterator[Slot]:
        """The slot for the task's conversation. It counts as busy while the block runs.

        A task that names no session gets a slot that ends with its call.
        """
        key = (task.tenant, task.mcp_session or task.task_id)
        slot = self._slots.setdefault(key, Slot(task.tenant, state_was_lost=True))
        # A new slot assumes a lost session, until a task says that it is the conversation's first. Parallel calls can
        # arrive out of order, so that task may not be the one that created the slot.
        slot.state_was_lost &= task.continues_mcp_session
        if slot.idle_timer:
            slot.idle_timer.cancel()
        slot.calls += 1
        try:
            yield slot
        finally:
            slot.calls -= 1
            if not slot.calls:
                if not task.mcp_session and slot.session:
                    slot.session.close()
                self._release(key)

    def session_in(self, slot: Slot, server: McpEndpoint) -> Session:
        """The slot's session, or a new one if that can't be used any more."""
        if slot.session and not slot.session.can_serve(server):
            slot.state_was_lost |= slot.session.was_used
            slot.session.close()
            slot.session = None
        slot.session = slot.session or self.open(server, [normalize_content])
        return slot.session

    async def aclose(self) -> None:
        for key in list(self._slots):
            self._discard(key)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSE_SECONDS)

    def _release(self, key: tuple[str, str]) -> None:
        """Keep an idle slot if its session may hold state. Otherwise discard it."""
        if (slot := self._slots.pop(key, None)) is None:
            return
        self._slots[key] = slot
        if not (slot.session and slot.session.is_open and slot.session.may_hold_state):
            self._discard(key)
            return
        slot.idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._discard, key)
        # Over a limit, evict the oldest idle session of the tenant that has the most.
        idle = [key for key, slot in self._slots.items() if not slot.calls]
        ((tenant, count),) = Counter(tenant for tenant, _ in idle).most_common(1)
        if count > MAX_IDLE_PER_TENANT or len(idle) > MAX_IDLE:
            self._discard(next(key for key in idle if key[0] == tenant))

    def _discard(self, key: tuple[str, str]) -> None:
        slot = self._slots.pop(key)
        if slot.idle_timer:
            slot.idle_timer.cancel()
        if slot.session:
            slot.session.close()
