import contextlib

import pytest

from tests.mcp.conftest import add, credential, remote, running  # noqa: F401
from tests.mcp_endpoint.client import MODERN, McpClient
from tests.support.worker import tool

AMOUNT = {"type": "object", "properties": {"amount": {"type": ["number", "string"]}}, "required": ["amount"]}
RULES = [
    {"tool": "pay", "verdict": "ask", "when": [{"arg": "amount", "op": ">", "value": 100}]},
    {"tool": "drop", "verdict": "deny"},
]


@pytest.fixture
def waits(monkeypatch):
    """A function that sets how long a request waits for its result. At first it doesn't, so tests can play the tool."""
    from handrail_server.dashboard.protocols.mcp import calls

    monkeypatch.setattr(calls, "LATE_SECONDS", 60)
    monkeypatch.setattr(calls, "WAIT_SECONDS", 0)
    return lambda seconds: monkeypatch.setattr(calls, "WAIT_SECONDS", seconds)


@pytest.fixture
def worker(connect):
    tools = [tool("read"), tool("pay", side_effect=True, input_schema=AMOUNT), tool("drop", side_effect=True)]
    return connect(tools=tools)


@pytest.fixture
def agent(api):
    """It has no model, and the tenant has no default."""
    return api.post("/agents", name="clerk", policy={"rules": RULES})["id"]


@pytest.fixture
def new_client(api, agent, waits):
    """A function that makes a client with a new key, which is bound to `agent` or to another."""
    with contextlib.ExitStack() as stack:

        def make(revision=MODERN, agent=agent):
            client = McpClient(api.url, api.post("/keys", role="client", agent=agent)["key"], revision)
            stack.enter_context(client.http)
            return client

        yield make


@pytest.fixture
def client(new_client):
    return new_client()
