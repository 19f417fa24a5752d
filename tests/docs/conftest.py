"""One server for the whole manual. Each page gets a fresh tenant `acme`, so no page depends on another."""

import contextlib
import select
import socket

import pytest

from tests.docs.reader import Reader
from tests.docs.terminal import Terminal, address_of
from tests.support import databases
from tests.support.api import Api
from tests.support.server import Server


@pytest.fixture(scope="package")
def dead_end():
    """The proxy for every request that leaves loopback. It forwards nothing, and fails the tests if it is used."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield listener_url
        assert not select.select([listener], [], [], 0)[0], "A snippet tried to reach another host."


@pytest.fixture(scope="package")
def installation(tmp_path_factory, dead_end):
    """The server, and a REST client with an owner key."""
    with Server(tmp_path_factory.mktemp("manual")) as server:
        server.env |= {"HANDRAIL_OUTBOUND_PROXY": dead_end, "HANDRAIL_METRICS_TOKEN": "scraper-of-the-manual"}
        with Api(server.start().url, server.command("key", "create", "--role", "owner")) as owner:
            yield server, owner


@pytest.fixture
def terminal(tmp_path, dead_end):
    with Terminal(tmp_path, dead_end) as terminal:
        yield terminal


@pytest.fixture
def newcomer(installation, terminal):
    """A reader who has no tenant yet."""
    server, owner = installation
    if databases.POSTGRES:
        terminal.own.add(address_of(databases.POSTGRES))
    with contextlib.ExitStack() as stack:
        yield Reader(server, terminal, stack)
        terminal.stop()
    for tenant in owner.get("/tenants"):
        owner.post(f"/tenants/{tenant['id']}/suspend")
        assert owner.http.delete(f"/tenants/{tenant['id']}").is_success


@pytest.fixture
def reader(installation, newcomer):
    newcomer.settle(installation[1].post("/tenants", slug="acme")["key"])
    return newcomer
