"""Temporary database errors are waited out. Any other error fails only the input that caused it."""

import contextlib
import os
import sqlite3

import psycopg
import pytest
from django.db import OperationalError, connection, transaction

from handrail_server.integrations.triggers.models import Schedule
from handrail_server.runs import bulk
from handrail_server.runs.database_errors import is_temporary
from handrail_server.runs.tasks import queue
from handrail_server.runs.writer.rows import Rows
from handrail_server.workers.gateway import dispatcher
from tests.support import databases
from tests.support.waiting import until

only_postgres = pytest.mark.skipif(not databases.POSTGRES, reason="SQLite has no such limit")

if databases.POSTGRES:
    PERMANENT = {
        "too many columns": "SELECT " + ",".join("1" * 2000),
        "too complex": "SELECT " + "+".join("1" * 100_000),
        "too large": "SELECT array_fill(1, ARRAY[2000000000])",
        "not in the right state": "SELECT lastval() FROM (SELECT currval('tenants_apikey_id_seq')) AS never_used",
    }
else:
    PERMANENT = {
        "too many columns": "SELECT " + ",".join("1" * 40_000),
        "too complex": "SELECT " + "+".join("1" * 20_000),  # Builds of SQLite allow a depth of 1,000 or 10,000.
        "too many variables": "SELECT ?999999999",
        "no table": "SELECT * FROM missing",
    }
TOO_COMPLEX = PERMANENT["too complex"]


@pytest.fixture
def poison(monkeypatch):
    """Makes the writer run a given statement in every batch that contains the word Poison."""
    flush_tasks = Rows.flush_tasks

    def with_statement(sql):
        def flush(rows, reserve):
            if any("Poison" in (event["message"] or "") for event in rows._events):
                connection.cursor().execute(sql)
            flush_tasks(rows, reserve)

        monkeypatch.setattr(Rows, "flush_tasks", flush)

    return with_statement


@pytest.mark.parametrize("sql", PERMANENT.values(), ids=PERMANENT)
def test_a_permanent_error_fails_the_input_at_fault_and_no_other(api, model, poison, sql):
    agent = api.agent()
    poison(sql)
    broken, sound = api.send(agent, "Broken"), api.send(agent, "Sound")
    tasks = model.requests(2)
    model.say(tasks["Broken"], "Poison")
    model.say(tasks["Sound"], "Fine")
    assert "OperationalError" in api.reaches(broken, "failed")["error"]
    assert api.reaches(sound, "completed")["output"] == "Fine"
    api.post(f"/agents/{agent}/messages", 500, content="Poison")
    assert len(api.get("/runs")) == 2


@only_postgres
def test_an_input_that_always_runs_out_of_time_fails_once_others_have_been_stored(api, model, poison):
    poison("SET LOCAL statement_timeout = 20; SELECT pg_sleep(5)")
    slow, other = api.send(api.agent()), api.agent("other", model="nobody")
    model.say(model.request(), "Poison")
    until(lambda: api.send(other) and api.run(slow)["ended_at"])
    assert "OperationalError" in api.reaches(slow, "failed")["error"]


def test_a_schedule_whose_run_can_never_be_stored_says_so_and_moves_on(api, poison):
    poison(TOO_COMPLEX)
    id = api.post("/triggers", name="daily", agent_id=api.agent(), cron="0 0 1 1 *", message="Poison")["id"]
    Schedule.objects.filter(id=id).update(next_at=1)
    assert "OperationalError" in until(lambda: api.get(f"/triggers/{id}")["last_error"])
    assert Schedule.objects.get(id=id).next_at > 1


def test_a_task_that_can_never_be_read_for_sending_fails_alone(api, model, monkeypatch):
    frames_for, unreadable = dispatcher.frames_for, []

    def picky(tasks):
        unreadable.extend(held.task.run_id for held in tasks if held.task.route.name == "broken")
        if any(held.task.run_id in unreadable for held in tasks):
            bulk.query(TOO_COMPLEX)
        return frames_for(tasks)

    monkeypatch.setattr(dispatcher, "frames_for", picky)
    broken, sound = api.send(api.agent("broken", model="broken")), api.send(api.agent())
    model.finishes()
    api.reaches(sound, "completed")
    assert "OperationalError" in api.reaches(broken, "failed")["error"]


def test_a_queue_that_can_never_be_read_holds_up_no_other(api, connect, monkeypatch):
    oldest_waiting = queue.oldest_waiting

    def picky(route, *arguments):
        return bulk.query(TOO_COMPLEX) if route.name.startswith("broken") else oldest_waiting(route, *arguments)

    monkeypatch.setattr(queue, "oldest_waiting", picky)
    _, sound, _ = (api.send(api.agent(name, model=name)) for name in ("broken-first", "by-hand", "broken-last"))
    connect(capabilities=["llm"]).finishes()
    api.reaches(sound, "completed")


def error_of(act):
    with pytest.raises(OperationalError) as raised:
        act()
    return raised.value


@only_postgres
def test_a_lock_and_a_lost_connection_are_temporary(database):
    with psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"]) as other:
        other.execute("LOCK tenants_signinlink")
        assert is_temporary(error_of(transaction.atomic(lambda: bulk.query("LOCK tenants_signinlink NOWAIT"))))
    assert is_temporary(error_of(lambda: bulk.query("SELECT pg_terminate_backend(pg_backend_pid())")))
    assert is_temporary(error_of(lambda: bulk.query("SELECT 1")))
    connection.close()


def test_sqlites_lock_and_a_full_disk_are_temporary(tmp_path):
    def failure(database, sql):
        with pytest.raises(sqlite3.OperationalError) as raised:
            database.execute(sql)
        (error := OperationalError()).__cause__ = raised.value
        return error

    def opened():
        return contextlib.closing(sqlite3.connect(tmp_path / "file", timeout=0, isolation_level=None))

    with opened() as first, opened() as second:
        first.executescript("CREATE TABLE notes (text); PRAGMA max_page_count = 3; BEGIN IMMEDIATE")
        assert is_temporary(failure(second, "BEGIN IMMEDIATE"))
        assert is_temporary(failure(first, "INSERT INTO notes VALUES (zeroblob(100000))"))
        assert not is_temporary(failure(first, "SELECT * FROM missing"))
