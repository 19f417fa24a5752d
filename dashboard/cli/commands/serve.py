"""`handrail serve`."""

import contextlib
import gc
import logging
import os
import signal
import threading
from typing import Annotated

import typer
from django.db import connection

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import single_node_lock, start
from handrail_server.workers.hosted.config import GC_THRESHOLDS

_EXIT_SECONDS = 3


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8000,
    demo: Annotated[bool, typer.Option("--demo", help="Add a demo tenant, and print a sign-in link.")] = False,
) -> None:
    """Serve the dashboard and the API, and run agents.

    SIGTERM or Ctrl-C lets work in flight finish before the server stops. A second signal stops it at once.
    """
    _stop_threads_preempting_each_other()
    start(migrate=True)
    from handrail_server.dashboard.server.web_server import Server
    from handrail_server.tenants.accounts import sign_in_links
    from handrail_server.tenants.base.encryption import check_vault_keys
    from handrail_server.tenants.models import User

    logging.captureWarnings(True)
    check_vault_keys()
    with single_node_lock():
        server = Server(host, port)

        def sign_in_url(user: User | None) -> str:
            return server.url + sign_in_links.link_path(sign_in_links.issue_link(user))

        def announce() -> None:
            output.result(f"Handrail is serving at {server.url}")
            if demo:
                from handrail_server.dashboard.demo.shop_worker import ShopWorker
                from handrail_server.dashboard.demo.tenant import install

                shop = ShopWorker(server.local_url)
                server.before_draining.append(shop.close)
                output.result(f"Sign in to the demo: {sign_in_url(install(shop))}")
            elif not User.objects.exists():
                output.result(f"Create the first admin: {sign_in_url(None)}")

        def stop(number: int, _: object) -> None:
            if server.node.stopping:
                os._exit(128 + number)
            server.stop()

        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        connection.close()

        gc.set_threshold(*GC_THRESHOLDS)
        # What has been loaded so far lives until exit, so the collector need not scan it again.
        gc.freeze()
        status = 1
        try:
            server.run(announce)
            status = 0
        finally:
            _exit_soon(status)


def _stop_threads_preempting_each_other() -> None:
    """By default, Linux lets a thread that was just woken take the core of the one that woke it, and holds the GIL.

    `SCHED_BATCH` turns off only that, which halves a busy node's context switches. Later threads inherit it.
    """
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _exit_soon(status: int) -> None:
    """Python waits for all threads before it exits, and one that was rendering a page waits for the stopped event loop.

    The node has been drained by now, so such a thread has nothing left to store.
    """
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
