"""The writer's backlog, and its recovery from failed commits."""

import dataclasses
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import psycopg
import pytest
from django.db import DataError, OperationalError, connection, transaction

from handrail_server.runs import bulk
from handrail_server.runs.engine.calls import dispatch as call_dispatch
from handrail_server.runs.engine.core.inputs import Tick
from handrail_server.runs.models import Conversation, Event, Holder, Run, Task
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.verify import verify_conversation
from handrail_server.runs.writer import batch
from handrail_server.runs.writer.backlog import Backlog, Job
from handrail_server.runs.writer.commands import Deliver
from handrail_server.runs.writer.rows import Rows
from tests.support import databases
from tests.support.waiting import until
from tests.support.worker import call


def job(tenant, tree, size=0):
    return Job(Deliver(ConversationRef(tenant, tree, tree), Tick(), size))


def test_tenants_take_turns_up_to_the_caps():
    backlog, busy, quiet = Backlog(), [job(1, tree, size=10) for tree in range(5)], job(2, 9)
    for waiting in (*busy, quiet):
        backlog.add(waiting)
    assert backlog.take(max_count=3, max_bytes=1000) == [busy[0], quiet, busy[1]]
    assert backlog.take(max_count=9, max_bytes=15) == busy[2:4]
    assert backlog.size == 1


def test_a_skipped_trees_jobs_keep_their_order():
    backlog, first, second, other = Backlog(), job(1, 7), job(1, 7), job(1, 8)
    backlog.skip([first])
    backlog.add(second)
    backlog.add(other)
    taken = []
    until(lambda: taken.extend(backlog.take(9, 9)) or len(taken) == 3)
    assert [each for each in taken if each is not other] == [first, second]


def test_an_exception_in_the_engine_fails_that_run_alone_and_visibly(api, model, monkeypatch, caplog):
    agent = api.agent()
    broken, sound = api.send(agent, "Broken"), api.send(agent, "Sound")
    tasks = model.requests(2)
    monkeypatch.setattr(call_dispatch, "start_calls", lambda *_: 1 / 0)
    model.say(tasks["Broken"], "", call("list_agents"))
    model.say(tasks["Sound"], "Fine.")
    run = api.run(broken)
    assert (run["failure_metadata"]["reason"], api.run(sound)["state"]) == ("internal_error", "completed")
    assert "ZeroDivisionError" in run["error"]
    assert "ZeroDivisionError" in caplog.text


def test_a_database_that_fails_for_a_while_is_waited_out(api, model, monkeypatch):
    agent, flush_tasks = api.agent(), Rows.flush_tasks
    outage = [OperationalError("database or disk is full")] * 3

    def failing(rows, reserve):
        flush_tasks(rows, reserve)
        if outage:
            raise outage.pop()

    monkeypatch.setattr(Rows, "flush_tasks", failing)
    run_id = api.send(agent)
    assert outage == []
    model.finishes()
    assert [(run["id"], run["state"]) for run in api.get("/runs")] == [(run_id, "completed")]
    assert model.unread() == []


def test_a_commit_whose_outcome_is_unknown_takes_effect_once(api, model, monkeypatch):
    agent, flush_tasks, failures = api.agent(), Rows.flush_tasks, [OperationalError("the connection was lost")]

    def lose_the_connection():
        raise failures.pop()

    def failing_after_the_commit(rows, reserve):
        flush_tasks(rows, reserve)
        if failures and rows.receipts:
            transaction.on_commit(lose_the_connection)

    monkeypatch.setattr(Rows, "flush_tasks", failing_after_the_commit)
    run_id = api.send(agent)
    assert failures == []
    model.finishes()
    assert [(run["id"], run["state"]) for run in api.get("/runs")] == [(run_id, "completed")]


def test_a_result_that_the_database_never_takes_fails_its_run_and_no_other(api, model, monkeypatch):
    agent, flush_tasks = api.agent(), Rows.flush_tasks

    def picky(rows, reserve):
        if any("Poison" in (event["message"] or "") for event in rows._events):
            raise DataError("refused")
        flush_tasks(rows, reserve)

    monkeypatch.setattr(Rows, "flush_tasks", picky)
    runs = [api.send(agent, str(n)) for n in range(6)]
    for text, task in model.requests(6).items():
        reply = {"task_id": task["task_id"], "status": "ok", "content": "Poison" if text == "3" else "Fine"}
        model.socket.send(json.dumps([None, None, "worker:lobby", "tool_result", reply]))
    assert "DataError" in api.reaches(runs.pop(3), "failed")["error"]
    assert {api.reaches(run_id, "completed")["output"] for run_id in runs} == {"Fine"}


def test_a_full_queue_turns_requests_away(api, settings):
    agent = api.agent()
    settings.LIMITS = dataclasses.replace(settings.LIMITS, queued_inputs=0)
    assert "HANDRAIL_MAX_QUEUED_INPUTS" in api.post(f"/agents/{agent}/messages", 503, content="Hi")["error"]


@pytest.mark.skipif(not databases.POSTGRES, reason="only PostgreSQL locks single trees")
def test_a_tree_that_another_node_has_locked_waits_and_holds_up_no_other(api, model):
    agent = api.agent()
    stuck = api.send(agent)
    model.calls(call("ask_human", question="Well?"))
    with psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"]) as other_node, ThreadPoolExecutor(1) as pool:
        other_node.execute("SELECT 1 FROM runs_conversation WHERE run_id = %s FOR NO KEY UPDATE", [stuck])
        reply = pool.submit(api.post, f"/runs/{stuck}/reply", answer="Yes")
        free = api.send(agent)
        model.finishes()
        assert (api.run(free)["state"], reply.done()) == ("completed", False)
        other_node.rollback()
        assert reply.result()["run_id"] == stuck
    assert model.finishes() == ["Yes"]


@pytest.mark.skipif(not databases.POSTGRES, reason="only PostgreSQL locks single trees")
def test_a_batch_sees_what_another_node_committed_just_before_it_got_the_lock(api, admin, model):
    run_id = api.send(api.agent())
    model.request()
    run = Run.objects.get(id=run_id)
    conversation = ConversationRef(admin.tenant.id, run.conversation_id, run.conversation_id)
    # The statement has begun when it waits for this advisory lock, but has not yet locked the tree.
    held_up = batch._LOCK_AND_LOAD_SQL.replace("IN (...)", "IN (...) AND pg_advisory_xact_lock(77)::text = ''")

    def load():
        with transaction.atomic(), patch.object(batch, "_LOCK_AND_LOAD_SQL", held_up):
            (ours := batch.Batch(None)).begin([conversation])
        connection.close()
        return ours.rows.sequences[run_id]

    with psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"]) as other_node, ThreadPoolExecutor(1) as pool:
        other_node.execute("SELECT pg_advisory_xact_lock(77)")
        loaded = pool.submit(load)
        until(lambda: bulk.query("SELECT 1 FROM pg_locks WHERE objid = 77 AND NOT granted"))
        other_node.execute("UPDATE runs_conversation SET state = state WHERE run_id = %s", [run_id])
        other_node.execute("UPDATE runs_run SET last_sequence = last_sequence + 1 WHERE id = %s", [run_id])
        other_node.commit()
        assert loaded.result() == run.last_sequence + 1
    Run.objects.filter(id=run_id).update(last_sequence=run.last_sequence)


@pytest.mark.skipif(not databases.POSTGRES, reason="only PostgreSQL locks single rows")
@pytest.mark.parametrize("table", ["runs_task", "runs_holder"])
def test_a_row_that_a_frozen_node_has_locked_holds_up_no_other_tree_and_no_lease(api, admin, model, connect, table):
    agent, other = api.agent(), connect(capabilities=["tools"], worker_id="other")
    stuck, task = api.send(agent), model.request()
    which = f"run_id = {stuck}" if table == "runs_task" else f"worker_id = 'other' AND tenant_id = {admin.tenant.id}"
    lease = Holder.objects.filter(tenant=admin.tenant, serves_models=True).values_list("expires_at")
    with psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"]) as frozen, ThreadPoolExecutor(1) as pool:
        assert frozen.execute(f"SELECT 1 FROM {table} WHERE {which} FOR UPDATE").fetchall()
        cancel = pool.submit(api.post, f"/runs/{stuck}/cancel", force=True)
        api.reaches(api.send(api.agent("unserved", model="agent:nobody")), "blocked")
        for _ in range(2):
            before = lease.get()
            until(lambda before=before: lease.get() > before)
        assert table == "runs_holder" or not cancel.done()
        frozen.rollback()
        assert cancel.result()["run_id"] == stuck
    assert (model.push("cancel")["task_id"], other.unread()) == (task["task_id"], [])


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda run: Event.objects.filter(run_id=run.id, sequence=2).delete(), "not numbered"),
        (lambda run: Event.objects.filter(run_id=run.id, sequence=2).update(data="{"), "can't be read"),
        (lambda run: Run.objects.filter(id=run.id).update(input_tokens=1), "input_tokens is 1"),
        (lambda run: Conversation.objects.filter(run_id=run.id).update(state='{"id":1,"agent_id":1}'), "its state"),
        (lambda run: Conversation.objects.filter(run_id=run.id).update(wake_at=2**60), "its timer"),
        (lambda run: Task.objects.filter(run_id=run.id).delete(), "missing from the queue"),
    ],
)
def test_verify_finds_damage(api_as, outsider, damage, fault):
    api = api_as(outsider)
    run = Run.objects.get(id=api.send(api.agent()))
    assert verify_conversation(run.conversation_id) == []
    damage(run)
    (found,) = verify_conversation(run.conversation_id)
    assert fault in found
