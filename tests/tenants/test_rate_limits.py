"""Rate limits for keys and hooks, on a clock that the test moves."""

import json
import secrets
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from websockets.exceptions import InvalidStatus
from websockets.sync import client

import handrail
from handrail.client import sync_client
from handrail_server.tenants.base.errors import TooManyRequests, Unauthorized
from handrail_server.tenants.keys import rate_limits

NAMED = "HANDRAIL_MAX_REQUESTS_PER_SECOND=2"
BURST = 2 * rate_limits.BURST_SECONDS


@pytest.fixture
def wait(monkeypatch, settings):
    """Sets the rate to 2 a second, and stops the clock. Returns a function that moves the clock by some seconds."""
    settings.LIMITS = replace(settings.LIMITS, requests_per_second=2)
    now = [time.monotonic_ns()]
    monkeypatch.setattr(rate_limits, "time", SimpleNamespace(monotonic_ns=lambda: now[0]))
    return lambda seconds: now.append(now.pop() + int(seconds * 1e9))


def statuses(api, count):
    return [api.http.get("/agents").status_code for _ in range(count)]


def test_a_key_gets_its_burst_then_its_rate_and_a_refusal_costs_no_query(api, api_as, admin, wait):
    assert statuses(api, BURST + 1) == [200] * BURST + [429]
    with CaptureQueriesContext(connection) as queries:
        reply = Client().post("/api/v1/agents", {"name": "late"}, headers=api.http.headers)
    assert (reply.status_code, reply["Retry-After"], len(queries)) == (429, "1", 0)
    assert NAMED in reply.json()["error"]
    assert api_as(admin).get("/agents") == []
    wait(1)
    assert statuses(api, 3) == [200, 200, 429]
    wait(3600)
    assert statuses(api, BURST + 1) == [200] * BURST + [429]
    assert "Retry-After" in api.get("/openapi.json")["paths"]["/api/v1/agents"]["get"]["responses"]["429"]["headers"]


def test_guesses_take_no_memory_and_only_full_buckets_are_dropped(wait):
    counts = rate_limits.RateLimiter("This key", unknown=Unauthorized)

    def use(secret):
        with counts.count_request(secret):
            pass

    for _ in range(BURST):
        use("busy")
    for _ in range(3000):
        with pytest.raises(Unauthorized), counts.count_request(secrets.token_hex()):
            raise Unauthorized("Unknown.")
    assert len(counts) == 1
    for _ in range(3000):
        use(secrets.token_hex())
    with pytest.raises(TooManyRequests):
        use("busy")
    for _ in range(5000):
        wait(1)
        use(secrets.token_hex())
    assert len(counts) <= 1024


def test_a_hook_has_a_rate_of_its_own_which_refused_deliveries_use_too(api, wait):
    path = api.post("/hooks", agent_id=api.agent(), name="in", signature_type="github", signing_secret="ours")["path"]
    replies = [Client().post(path, {}) for _ in range(BURST + 1)]
    assert [reply.status_code for reply in replies] == [401] * BURST + [429]
    assert NAMED in replies[-1].json()["error"]
    assert {Client().post("/api/v1/hooks/unknown", {}).status_code for _ in range(BURST + 1)} == {404}
    assert api.get("/runs") == []


def test_streams_count_and_a_worker_can_always_come_back(api, connect, wait):
    address = f"{api.url.replace('http', 'ws')}/socket/websocket?token={api.key}"
    with client.connect(address, proxy=None) as socket:
        assert statuses(api, BURST) == [200] * (BURST - 1) + [429]
        socket.send(json.dumps(["1", "1", "agent:1", "phx_join", {"run_id": 1}]))
        assert NAMED in json.loads(socket.recv(20))[4]["response"]["reason"]
    with pytest.raises(InvalidStatus) as refused, client.connect(address, proxy=None):
        pass
    reply = refused.value.response
    assert (reply.status_code, reply.headers["Retry-After"], NAMED in reply.body.decode()) == (429, "1", True)
    assert NAMED in api.get("/runs/1/stream", 429)["error"]
    assert connect().unread() == []


def test_the_sdk_waits_as_long_as_it_is_told(api, wait, monkeypatch):
    agent = api.agent()
    statuses(api, BURST)
    with handrail.Client(api.url, api.key, retry_for=0.5) as hasty, pytest.raises(handrail.Unavailable, match=NAMED):
        hasty.send(agent, "Now")
    pauses = []
    monkeypatch.setattr(
        sync_client, "time", SimpleNamespace(sleep=lambda seconds: (pauses.append(seconds), wait(seconds)))
    )
    with handrail.Client(api.url, api.key) as patient:
        patient.send(agent, "Soon")
    assert [1 <= seconds < 2 for seconds in pauses] == [True]
    wait(1)
    assert [run["input"]["user_message"] for run in api.get("/runs")] == ["Soon"]
