"""The hosted worker's life: read the launch, serve, drain on SIGTERM, and die with the node."""

import asyncio
import logging
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import msgspec

from handrail.notification_payloads import DELIVER
from handrail.wire import Failure, ToolReply, ToolTask
from handrail.worker.connection import Connection, Refused
from handrail_server.workers.hosted.config import WorkerConfig
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.mcp.service import McpService
from handrail_server.workers.hosted.models.service import ModelService
from handrail_server.workers.hosted.notifications.service import NotificationService
from handrail_server.workers.hosted.web_tools.service import WebService

logger = logging.getLogger("handrail.hosted")

CONCURRENCY = 1024
RESOLVER_THREADS = 64
"""A lookup holds a thread, and asyncio's handful would let one tenant's slow DNS hold up everyone's calls."""

_KEPT_VARIABLES = frozenset({"PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"})


def main() -> None:
    _seal_environment()
    _set_up_logging()
    if not (line := sys.stdin.buffer.readline()):
        return
    try:
        launch = msgspec.json.decode(line, type=WorkerConfig)
    except msgspec.DecodeError as error:
        sys.exit(f"The hosted worker is started by `handrail serve`, and can't read its launch line: {error}")
    threading.Thread(target=_die_with_node, daemon=True).start()
    asyncio.run(_serve(launch))


def _seal_environment() -> None:
    """Providers' libraries take keys, URLs and headers from an ever longer list of variables, so list what stays."""
    for name in os.environ.keys() - _KEPT_VARIABLES:
        del os.environ[name]
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    os.environ["no_proxy"] = "*"  # Or macOS would offer the desktop's proxy to the worker socket.


def _set_up_logging() -> None:
    """Only Handrail's own lines are logged: libraries quote what providers send, and that can hold a key."""
    logging.basicConfig(level=logging.CRITICAL, format="%(message)s")  # The node adds the rest.
    logging.getLogger("handrail").setLevel(logging.INFO)
    warnings.simplefilter("ignore")


def _die_with_node() -> NoReturn:
    """The node holds the other end of stdin, and the kernel closes that however the node ends."""
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)


async def _serve(launch: WorkerConfig) -> NoReturn:
    loader = LazyLoader(launch)
    models, mcp, web, delivery = (
        ModelService(loader),
        McpService(loader),
        WebService(loader),
        NotificationService(loader),
    )

    async def serve_tool(task: ToolTask) -> ToolReply | Failure:
        service = mcp if task.mcp_server else delivery if task.tool_name == DELIVER else web
        return await service.serve_tool(task)

    connection = Connection(
        launch.url,
        launch.token,
        worker_id="hosted",
        serve_model=models.serve_model,
        serve_tool=serve_tool,
        concurrency=CONCURRENCY,
        max_frame=launch.max_frame,
        patience=20,  # It has no other node to go to.
    )
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(RESOLVER_THREADS))
    loop.add_signal_handler(signal.SIGTERM, connection.drain)
    joining = asyncio.create_task(connection.joined.wait())
    joining.add_done_callback(lambda _: models.preload(launch.providers))
    # An ordinary exit would wait for threads that are still in a lookup or an import.
    try:
        await connection.run()
    except Refused as refusal:
        logger.error("The node refused its hosted worker: %s", refusal)
        os._exit(1)
    await mcp.aclose()
    os._exit(0)
