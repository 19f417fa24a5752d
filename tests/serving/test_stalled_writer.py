"""While writes wait for a lock, reads still work, and one tenant's requests can't take the threads of another."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import replace

import psycopg
import pytest
from django.db import connection, transaction

from handrail_server.runs.writer import writer
from handrail_server.runs.writer.rows import Rows
from handrail_server.tenants import tenancy
from tests.dashboard.pages.people import Person
from tests.support import databases
from tests.support.waiting import until

SHARE = 48
"""How many of one tenant's writes get a thread."""


@contextmanager
def holding(postgres_lock="LOCK runs_run IN EXCLUSIVE MODE"):
    """Holds a lock from another connection: this one on PostgreSQL, and the write lock on SQLite."""
    if databases.POSTGRES:
        other = psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"], autocommit=True)
    else:
        other = sqlite3.connect(connection.settings_dict["NAME"], timeout=20, isolation_level=None)
    with closing(other):
        other.execute(f"BEGIN; {postgres_lock}" if databases.POSTGRES else "BEGIN IMMEDIATE")
        yield


def readiness(api):
    return api.http.get(f"{api.url}/readyz")


def send(api, agent, content="Hi"):
    return api.http.post(f"/agents/{agent}/messages", json={"content": content})


def test_with_the_writer_stalled_reads_go_on_and_sends_beyond_a_tenants_share_are_refused(
    api, api_as, admin, outsider, settings
):
    settings.TELEMETRY = replace(settings.TELEMETRY, metrics_token="scraper")
    second_key, neighbour, viewer = api_as(admin, "client"), api_as(outsider), Person(admin, "viewer")
    agent, neighbours_agent = api.agent(), neighbour.agent()
    hook = api.post("/hooks", name="inbound", agent_id=agent)["path"]
    with ThreadPoolExecutor(SHARE + 13) as senders:
        with holding():
            sent = [senders.submit(send, api, agent, str(n)) for n in range(SHARE + 12)]
            refused = next(as_completed(sent)).result()
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
            assert "Nothing was done" in refused.json()["error"]
            assert send(second_key, agent).status_code == 429
            assert api.http.post(api.url + hook, json={}).status_code == 429
            neighbours = senders.submit(send, neighbour, neighbours_agent)

            assert (api.get("/runs"), neighbour.get("/runs")) == ([], [])
            cookie = {"Cookie": f"handrail_session={viewer.session}"}
            assert api.http.get(api.url + viewer.url("runs"), headers=cookie).status_code == 200
            assert api.http.get(f"{api.url}/metrics", headers={"Authorization": "Bearer scraper"}).status_code == 200
            assert "The writer is stalled" in readiness(api).json()["error"]
            assert readiness(api).status_code == 503
        accepted = [str(n) for n, reply in enumerate(sent) if reply.result().status_code == 202]
    assert (len(accepted), neighbours.result().status_code) == (SHARE, 202)
    assert sorted(run["input"]["user_message"] for run in api.get("/runs", limit=100)) == sorted(accepted)
    until(lambda: readiness(api).is_success)


def test_a_send_that_the_writer_does_not_take_in_time_is_never_stored(api, monkeypatch):
    agent = api.agent()
    with holding(), monkeypatch.context() as patch:
        patch.setattr(writer, "_PATIENCE_SECONDS", 0.3)
        refused = send(api, agent, "Too late")
    assert (refused.status_code, "Nothing was done" in refused.text) == (503, True)
    taken = api.send(agent)
    assert [run["id"] for run in api.get("/runs")] == [taken]


def test_a_send_whose_commit_hangs_is_not_said_to_have_done_nothing(api, monkeypatch):
    agent, flush_tasks, answered = api.agent(), Rows.flush_tasks, threading.Event()

    def hanging(rows, reserve):
        flush_tasks(rows, reserve)
        if rows.receipts:
            transaction.on_commit(lambda: answered.wait(30))

    monkeypatch.setattr(Rows, "flush_tasks", hanging)
    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 2)
    reply = send(api, agent)
    answered.set()
    assert (reply.status_code, "may yet take effect" in reply.text, len(api.get("/runs"))) == (503, True, 1)


@pytest.mark.skipif(not databases.POSTGRES, reason="only PostgreSQL locks single rows, and has a pool")
def test_writes_that_wait_for_two_tenants_locks_leave_connections_for_the_rest(api, api_as, admin, outsider):
    third = api_as(tenancy.command_line_actor(tenancy.create_tenant(f"{admin.tenant.slug}-third").slug))
    thirds_agent, stuck = third.agent(), [api, api_as(outsider)] * 15
    locks = f"SELECT 1 FROM tenants_tenant WHERE id IN ({admin.tenant.id}, {outsider.tenant.id}) FOR NO KEY UPDATE"
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor(30) as senders, psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"], autocommit=True) as db:
        with holding(locks):
            sent = [senders.submit(each.post, "/keys", role="viewer") for each in stuck]
            until(lambda: db.execute(waiting).fetchone()[0] >= 6)
            third.send(thirds_agent)
            assert (len(api.get("/keys")), readiness(api).status_code) == (1, 200)
            assert not any(each.done() for each in sent)
        assert len({each.result()["id"] for each in sent}) == 30


@pytest.mark.skipif(not databases.POSTGRES, reason="only PostgreSQL locks single rows")
def test_one_input_that_waits_for_a_locked_row_leaves_the_node_ready(api, model, monkeypatch):
    run_id, _ = api.send(api.agent()), model.request()
    monkeypatch.setattr(writer, "_STALLED_SECONDS", 0.5)
    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 2)
    with ThreadPoolExecutor(1) as pool, holding(f"SELECT 1 FROM runs_task WHERE run_id = {run_id} FOR UPDATE"):
        cancel, statuses = pool.submit(api.post, f"/runs/{run_id}/cancel", 503, force=True), set()
        until(lambda: statuses.add(readiness(api).status_code) or cancel.done())
    assert (statuses, "Nothing was done" in cancel.result()["error"]) == ({200}, True)
