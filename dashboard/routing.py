"""Which application takes each connection."""

import asyncio
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any, TypeVar

from django.conf import settings
from django.contrib.staticfiles import finders
from django.core import signals
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.base import BaseHandler
from django.core.handlers.exception import convert_exception_to_response
from django.db import Error, connection
from django.http import HttpRequest, HttpResponse
from servestatic import ServeStaticASGI

from handrail.wire import MIB, to_json
from handrail_server.dashboard.api.conventions import errors as api_errors
from handrail_server.dashboard.consumers import page as live
from handrail_server.dashboard.consumers.client import serve_client
from handrail_server.dashboard.live.sse import EventStream
from handrail_server.dashboard.pages.base import error_pages as page_errors
from handrail_server.dashboard.server.downloads import FileStream
from handrail_server.dashboard.server.fair_share import Callers
from handrail_server.dashboard.server.request_threads import ViewThreads
from handrail_server.runs.background import run_in_thread
from handrail_server.tenants.base.errors import RequestError
from handrail_server.workers.gateway.socket import Message, Receive, Send, serve_worker
from handrail_server.workers.node import Node

T = TypeVar("T")

BODY = "handrail.body"
"""In the scope of a request: all of its body, as a file."""

_LARGE_BODY_BYTES = MIB
_READY_SECONDS = 3
_Stream = EventStream | FileStream
_Reply = tuple[int, list[tuple[bytes, bytes]], bytes | _Stream]


class _Pools:
    """Reads have threads of their own, so they are answered while writes wait for the database."""

    def __init__(self) -> None:
        self._reads = ViewThreads("read", 48, patience_seconds=10)
        self._writes = ViewThreads("write", 96, patience_seconds=5)
        # Reading a body takes several times its size in memory, so large ones take turns. They wait on disk.
        self._large_bodies = ViewThreads("large-body", 2, patience_seconds=30)
        self._callers = Callers(self._reads)

    async def run(self, scope: Message, work: Callable[[], T]) -> T:
        size = scope[BODY].seek(0, io.SEEK_END)
        scope[BODY].seek(0)
        if size > _LARGE_BODY_BYTES:
            threads = self._large_bodies
        elif scope["method"] in ("GET", "HEAD") and not scope["path"].startswith("/oidc/"):
            threads = self._reads
        else:
            threads = self._writes
        return await threads.run(await self._callers.of(scope), work)


class _Views(BaseHandler):
    """Runs a request, middleware and all, on one thread of a pool.

    Django's own ASGI handler starts a thread for each request and crosses to it twice for each middleware, which costs
    more than a run's whole turn.
    """

    def __init__(self, pools: _Pools, *, middleware: bool) -> None:
        self._pools, self._serves_pages = pools, middleware
        self.load_middleware()
        if not middleware:
            self._view_middleware: list[Any] = []
            self._middleware_chain = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if (await receive())["type"] != "http.request":
            return
        try:
            status, headers, content = await self._pools.run(scope, partial(self._answer, scope, scope[BODY]))
        except (RequestError, Error) as error:
            status, headers, content = _parts_of(self._turn_away(scope, error))
        if isinstance(content, _Stream):
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await content.send_body(receive, send)
        else:
            await _respond(send, status, headers, content)

    def _turn_away(self, scope: Message, error: RequestError | Error) -> HttpResponse:
        """For a request that never reached a thread. It must not touch the database."""
        request = HttpRequest()
        request.method, request.path = scope["method"], scope["path"]
        if self._serves_pages and isinstance(error, RequestError):
            return page_errors.error_page(request, error)
        return api_errors.handle_exception(request, error)

    def _answer(self, scope: Message, body: IO[bytes]) -> _Reply:
        try:
            request = ASGIRequest({**scope, "root_path": ""}, body)
        except (LookupError, ValueError):  # It reads nothing else that can fail.
            return 400, [(b"Content-Type", b"application/json")], b'{"error":"The Content-Type header is malformed."}'
        signals.request_started.send(sender=type(self), scope=scope)
        response = self.get_response(request)
        try:
            return _parts_of(response)
        finally:
            response.close()


class Application:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._readiness_threads = ThreadPoolExecutor(2, "readiness")
        pools = _Pools()
        self._api = _Views(pools, middleware=False)  # It has no cookies, so it needs neither sessions nor CSRF.
        self._pages: Any = ServeStaticASGI(_Views(pools, middleware=True), max_age=0, allow_all_origins=False)
        for finder in finders.get_finders():
            for storage in getattr(finder, "storages", {}).values():
                self._pages.add_files(storage.location, settings.STATIC_URL)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._serve_socket(scope, receive, send)
        else:
            with scope[BODY]:
                await self._serve_request(scope, receive, send)

    async def _serve_socket(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path == "/worker/websocket":
            await serve_worker(self._node, scope, receive, send)
        elif path == "/socket/websocket":
            await serve_client(scope, receive, send)
        elif path == "/live":
            await live.application(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve_request(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        # Prometheus scrapes each node at an address of its own, which the pages' check of `Host` would refuse.
        if path.startswith("/api/") or path == "/metrics":
            await self._api(scope, receive, send)
        elif path == "/healthz":
            await _respond_json(send, 200, {"status": "ok"})
        elif path == "/readyz":
            fault = await self._unready()
            await _respond_json(send, 503 if fault else 200, {"error": fault} if fault else {"status": "ok"})
        else:
            await self._pages(scope, receive, send)

    async def _unready(self) -> str | None:
        if self._node.stopping:
            return "The server is stopping."
        if not self._node.hosted_worker_is_up:
            return "The hosted worker is not connected."
        if self._node.dispatcher.writer.is_stalled:
            return "The writer is stalled: inputs are waiting, and none has been stored for some seconds."
        try:
            async with asyncio.timeout(_READY_SECONDS):
                await run_in_thread(_read_a_row, self._readiness_threads)
        except (Error, TimeoutError):
            return "The database is out of reach."
        return None


def _read_a_row() -> None:
    connection.cursor().execute("SELECT 1 FROM tenants_tenant LIMIT 1")


def _parts_of(response: Any) -> _Reply:
    cookies = [("Set-Cookie", cookie.output(header="").strip()) for cookie in response.cookies.values()]
    headers = [(name.encode(), value.encode("latin-1")) for name, value in (*response.items(), *cookies)]
    return response.status_code, headers, response if isinstance(response, _Stream) else b"".join(response)


async def _respond_json(send: Send, status: int, body: dict[str, str]) -> None:
    await _respond(send, status, [(b"Content-Type", b"application/json")], to_json(body).encode())


async def _respond(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
