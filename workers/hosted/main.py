"""The hosted worker's entry point. It reads its config, serves tasks, drains on SIGTERM, and exits with its node."""

import asyncio
import gc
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
from handrail_server.workers.hosted.config import GC_THRESHOLDS, WorkerConfig
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.mcp.service import McpService
from handrail_server.workers.hosted.models.service import ModelService
from handrail_server.workers.hosted.notifications.service import NotificationService
from handrail_server.workers.hosted.web_tools.service import WebService

logger = logging.getLogger("handrail.hosted")

CONCURRENCY = 1024
RESOLVER_THREADS = 64
"""Each DNS lookup holds a thread. With asyncio's few threads, one tenant's slow DNS would delay all calls."""

_KEPT_VARIABLES = frozenset({"PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "LD_LIBRARY_PATH"})


def main() -> None:
    _clear_environment()
    _set_up_logging()
    if not (line := sys.stdin.buffer.readline()):
        return
    try:
        config = msgspec.json.decode(line, type=WorkerConfig)
    except msgspec.DecodeError as error:
        sys.exit(f"The hosted worker is started by `handrail serve`, and can't read its launch line: {error}")
    threading.Thread(target=_exit_with_node, daemon=True).start()
    gc.set_threshold(*GC_THRESHOLDS)
    asyncio.run(_serve(config))


def _clear_environment() -> None:
    """Delete all environment variables except a few harmless ones.

    Providers' libraries read keys, URLs and headers from more and more variables, so a list of those to delete would go
    stale.
    """
    for name in os.environ.keys() - _KEPT_VARIABLES:
        del os.environ[name]
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    os.environ["no_proxy"] = "*"  # Otherwise macOS would route the worker socket through the desktop's proxy.


def _set_up_logging() -> None:
    """Log only Handrail's own lines. Libraries log what providers send, which can include a key."""
    logging.basicConfig(level=logging.CRITICAL, format="%(message)s")  # The node logs each line in its own format.
    logging.getLogger("handrail").setLevel(logging.INFO)
    warnings.simplefilter("ignore")


def _exit_with_node() -> NoReturn:
    """Exit when stdin closes. The node holds the other end, which the kernel closes however the node ends."""
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)


async def _serve(config: WorkerConfig) -> NoReturn:
    loader = LazyLoader(config)
    models, mcp = ModelService(loader), McpService(loader)
    web, notifications = WebService(loader), NotificationService(loader)

    async def serve_tool(task: ToolTask) -> ToolReply | Failure:
        service = mcp if task.mcp_server else notifications if task.tool_name == DELIVER else web
        return await service.serve_tool(task)

    connection = Connection(
        config.url,
        config.token,
        worker_id="hosted",
        serve_model=models.serve_model,
        serve_tool=serve_tool,
        concurrency=CONCURRENCY,
        max_frame=config.max_frame,
        patience=20,  # Wait long for the node, since there is no other one to connect to.
    )
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(RESOLVER_THREADS))
    loop.add_signal_handler(signal.SIGTERM, connection.drain)
    joining = asyncio.create_task(connection.joined.wait())
    joining.add_done_callback(lambda _: models.preload(config.providers))
    # `os._exit` is used because a normal exit would wait for threads that are still in a DNS lookup or an import.
    try:
        await connection.run()
    except Refused as error:
        logger.error("The node refused its hosted worker: %s", error)
        os._exit(1)
    await mcp.aclose()
    os._exit(0)
