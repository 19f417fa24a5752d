"""`handrail serve`."""

import gc
import logging
import os
import signal
from typing import Annotated

import typer
from django.db import connection

from handrail_server.dashboard.cli import output
from handrail_server.dashboard.cli.startup import single_node_lock, start


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    demo: Annotated[bool, typer.Option("--demo", help="Add a demo tenant, and print a link that signs in.")] = False,
) -> None:
    """Serve the dashboard and the API, and run agents. SIGTERM drains."""
    start(migrate=True)
    from handrail_server.dashboard.server.web_server import Server
    from handrail_server.tenants.accounts import sign_in_links
    from handrail_server.tenants.base.encryption import check_vault_keys
    from handrail_server.tenants.models import User

    logging.captureWarnings(True)
    check_vault_keys()
    with single_node_lock():
        server = Server(host, port)

        def announce() -> None:
            output.result(f"Handrail is serving at {server.url}")
            if demo:
                from handrail_server.dashboard.demo.shop_worker import ShopWorker
                from handrail_server.dashboard.demo.tenant import install

                shop = ShopWorker(server.local_url)
                server.before_draining.append(shop.close)
                output.result(
                    f"Sign in to the demo: {server.url}{sign_in_links.link_path(sign_in_links.issue_link(install(shop)))}"
                )
            elif not User.objects.exists():
                output.result(
                    f"Create the first admin: {server.url}{sign_in_links.link_path(sign_in_links.issue_link(None))}"
                )

        def stop(number: int, _: object) -> None:
            if server.node.stopping:
                os._exit(128 + number)
            server.stop()

        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        connection.close()

        gc.set_threshold(20_000, 20, 20)  # A batch makes thousands of objects, nearly all of which end with it.
        gc.freeze()  # What was loaded stays for good, so the collector needn't walk it again in the middle of a run.
        server.run(announce)
