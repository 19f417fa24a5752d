"""Equal calls that reach two real nodes at the same moment."""

from functools import partial

import pytest

from tests.mcp_endpoint.client import McpClient
from tests.support import databases
from tests.support.concurrently import together
from tests.support.server import Server
from tests.support.worker import HandWorker, tool

pytestmark = [
    pytest.mark.slow,
    pytest.mark.nightly,
    pytest.mark.skipif(not databases.POSTGRES, reason="SQLite has only one node"),
]

_SLOW_CALLS = """
    CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
    CREATE TRIGGER slowly AFTER INSERT ON runs_directcall FOR EACH ROW EXECUTE FUNCTION slowly()
"""
"""Keeps the first node's call uncommitted, so that the second node looks for it in vain."""


def test_equal_calls_on_two_nodes_make_one_payment(server, tmp_path):
    with Server(tmp_path / "second", beside=server) as second:
        api = server.start().api()
        api.agent("clerk")
        key = api.post("/keys", role="client", agent="clerk")["key"]
        near, far = McpClient(server.url, key), McpClient(second.start().url, key)
        with server.database() as database:
            database.execute(_SLOW_CALLS)
        with near.http, far.http, HandWorker(server.url, api.key, tools=[tool("pay", side_effect=True)]) as bank:
            assert near.tools() == far.tools()

            one, other = together(partial(near.call, "pay", amount=5), partial(far.call, "pay", amount=5))

            assert one.call_id == other.call_id
            bank.returns(bank.tool_task(), "Paid.")
            assert (far.fetch(one).text, bank.unread(), len(api.get("/runs"))) == ("Paid.", [], 1)
