"""`/healthz` and `/readyz`. They bypass Django's handler, so they are answered when every request thread is busy."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from django.db import Error, connection
from django.http import HttpResponse

from handrail.wire import to_json
from handrail_server.dashboard.server.asgi import Receive, Scope, Send, send_response
from handrail_server.runs.background import run_in_thread
from handrail_server.workers.node import Node

_DATABASE_SECONDS = 3


async def healthz(scope: Scope, receive: Receive, send: Send) -> None:
    """Says that the process is alive."""
    await _answer(send, problem=None)


class Readyz:
    """Says whether the node can take work, and if not, why."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._threads = ThreadPoolExecutor(2, "readiness")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await _answer(send, await self._find_problem())

    async def _find_problem(self) -> str | None:
        if self._node.stopping:
            return "The server is stopping."
        if not self._node.hosted_worker_is_up:
            return "The hosted worker is not connected."
        if self._node.dispatcher.writer.is_stalled:
            return "The writer is stalled: inputs are waiting, and none has been stored for some seconds."
        try:
            async with asyncio.timeout(_DATABASE_SECONDS):
                await run_in_thread(_read_a_row, self._threads)
        except (Error, TimeoutError):
            return "The database is out of reach."
        return None


def _read_a_row() -> None:
    connection.cursor().execute("SELECT 1 FROM tenants_tenant LIMIT 1")


async def _answer(send: Send, problem: str | None) -> None:
    body = to_json({"error": problem} if problem else {"status": "ok"})
    await send_response(send, HttpResponse(body, status=503 if problem else 200, content_type="application/json"))
