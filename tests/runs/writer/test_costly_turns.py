"""Expensive turns must not keep the writer from other tenants' work."""

import json
import threading
from dataclasses import replace

import pytest
from django.db import DatabaseError

from handrail_server.agents.memory import actions as memory_actions
from handrail_server.agents.models import Agent, CatalogueTool
from handrail_server.runs.engine.core.inputs import Tick
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.runs.writer import batch
from handrail_server.runs.writer.backlog import Backlog, Job
from handrail_server.runs.writer.commands import Deliver
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.limits import Limits
from tests.runs.family import launch, results
from tests.serving.limits.capped import tries
from tests.support.schemas import NESTED, NESTED_IN_A_FIELD
from tests.support.waiting import until
from tests.support.worker import call, tool

LIMITS = Limits()
TOO_SLOW, TOO_MANY = LIMITS.describe("schema_check_ms"), LIMITS.describe("lookups_per_turn")


def test_a_schema_that_takes_too_long_is_refused_for_a_tool_and_for_an_output(api, connect):
    refusal = connect(joins=False).send("phx_join", {"worker_id": "w", "tools": [tool("a", input_schema=NESTED)]})
    assert TOO_SLOW in str(refusal)
    assert TOO_SLOW in str(api.post("/agents", 422, name="a", output_schema=NESTED)["error"]["output_schema"])


@tries("schema_check_ms")
def test_slow_checks_share_one_allowance_and_the_next_turn_has_a_new_one(api, model, connect):
    worker = connect(tools=[tool("nested", input_schema=NESTED_IN_A_FIELD)])
    api.send(api.agent())

    model.calls(*[call("nested", value={})] * 256)
    refused = results(model.calls(call("nested")))
    worker.returns(worker.tool_task(), "Ran.")

    assert [TOO_SLOW in each for each in refused] == [True] * 256
    assert model.finishes() == ["Ran."]


def test_such_schemas_that_an_earlier_release_stored_open_and_fail_only_their_own_checks(admin, api, model):
    agent = Agent.objects.get(id=api.agent())
    Agent.objects.filter(id=agent.id).update(definition=agent.definition | {"output_schema": NESTED}, version=2)
    marks = dict.fromkeys(("side_effect", "idempotent", "requires_approval"), False)
    CatalogueTool.objects.create(tenant=admin.tenant, name="nested", input_schema=NESTED, **marks)
    pubsub.config_changed(admin.tenant.id)

    assert api.put(f"/agents/{agent.id}", description="Still editable")["output_schema"] == NESTED
    run = api.send(agent.id)
    model.calls(call("nested"))
    assert TOO_SLOW in model.finishes("{}")[0]
    model.finishes("{}")
    model.finishes("{}")
    assert TOO_SLOW in api.reaches(run, "failed")["error"]


def remembering(api, name="helper", **definition):
    agent = api.agent(name, memory=True, **definition)
    api.post(f"/agents/{agent}/memories", title="Invoices", body="As PDF.")
    return agent


@tries("lookups_per_turn")
def test_recalls_beyond_the_limit_can_be_made_in_the_next_turn_which_searches_anew(api, model):
    agent = remembering(api)
    api.send(agent)

    model.calls(*(call("memory_recall", query=f"invoices {n}") for n in range(256)))
    task = model.request()
    api.post(f"/agents/{agent}/memories", title="Invoices", body="On paper.")
    model.say(task, "", call("memory_recall", query="invoices 0"))

    most = LIMITS.lookups_per_turn
    assert [notes[0]["body"] for notes in results(task)[:most]] == ["As PDF."] * most
    assert [TOO_MANY in each for each in results(task)[most:]] == [True] * (256 - most)
    assert len(json.loads(model.finishes()[0])) == 2


@pytest.fixture
def slow_search(monkeypatch):
    """Searches wait until `may_end` is set."""
    began, may_end, search = threading.Event(), threading.Event(), memory_actions.recall

    def waiting(*arguments):
        began.set()
        assert may_end.wait(60)
        return search(*arguments)

    monkeypatch.setattr(memory_actions, "recall", waiting)
    yield began, may_end
    may_end.set()


def test_other_runs_go_on_while_a_search_is_under_way(api, model, slow_search):
    began, may_end = slow_search
    agent = remembering(api)
    api.send(agent)
    reply = {"status": "ok", "content": "", "tool_calls": [call("memory_recall", query="invoices")]}
    frame = [None, "recall", "worker:lobby", "tool_result", {"task_id": model.request()["task_id"], **reply}]
    model.socket.send(json.dumps(frame))
    until(began.is_set)

    other = api.send(agent)
    model.finishes()
    api.reaches(other, "completed")

    may_end.set()
    model.reply_to("recall")
    assert "As PDF." in model.finishes()[0]


def test_a_search_that_fails_is_a_tool_error(api, model, monkeypatch):
    def failing(*_):
        raise DatabaseError

    monkeypatch.setattr(memory_actions, "recall", failing)
    api.send(remembering(api))
    model.calls(call("memory_recall", query="invoices"))
    assert "search of your notes failed" in model.finishes()[0]


def test_recalls_that_a_limit_held_in_several_children_are_answered_once_it_is_raised(api, family):
    family.start({"memory": True}, policy={"limits": {"max_tool_calls": 2, "on_limit": "ask"}})
    family.does("Lead", launch("One"), launch("Two"))
    api.post(f"/agents/{family.child('One')['agent_id']}/memories", title="Invoices", body="As PDF.")
    for name in ("One", "Two"):
        family.does(name, call("memory_recall", query=f"invoices {name}"))

    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"max_tool_calls": 10})

    assert [results(family.next(name))[0][0]["body"] for name in ("One", "Two")] == ["As PDF."] * 2


def test_only_the_first_unknown_names_of_a_turn_get_a_suggestion(api, model, connect):
    connect(tools=[tool(f"update_record_{n}") for n in range(300)])
    api.send(api.agent())

    model.calls(*(call(f"update_recrod_{n}") for n in range(100, 356)))

    errors = model.finishes()
    assert errors[0].endswith("Did you mean 'update_record_100'?")
    assert (sum("no tool named" in e for e in errors), sum("Did you mean" in e for e in errors)) == (256, 5)


@tries("lookup_bytes_per_turn")
def test_reads_of_a_large_skill_file_stop_at_the_turns_bytes(api, connect):
    model, text = connect(capabilities=["llm"], max_frame=LIMITS.body_bytes), "0123456789" * 100_000
    api.post("/skills", files={"SKILL.md": "---\nname: manual\ndescription: All.\n---\nRead.", "all.md": text})
    api.send(api.agent(skills=["manual"]))

    model.calls(*[call("skill", name="manual", file="all.md")] * 250)

    given = model.finishes()
    assert [each == text for each in given[:5]] == [True] * 5
    assert [LIMITS.describe("lookup_bytes_per_turn") in each for each in given[5:]] == [True] * 245


@pytest.mark.parametrize(
    "lookup",
    [
        call("list_agents"),
        call("status"),
        call("wait_agents", child_ids=[0]),
        call("memory_write", title="A", body="B"),
    ],
    ids=lambda lookup: lookup["name"],
)
def test_the_other_lookups_count_too(family, settings, lookup):
    settings.LIMITS = replace(settings.LIMITS, lookups_per_turn=2)
    family.start(memory=True, policy={"rules": [{"tool": "memory_write", "verdict": "allow"}]})
    family.does("Lead", launch(mode="background"))

    family.does("Lead", lookup, lookup, lookup)

    assert ["LOOKUPS_PER_TURN=2" in str(each) for each in results(family.next("Lead"))] == [False, False, True]


def test_inputs_that_a_full_batch_leaves_over_are_stored_by_later_ones(api, model, connect, monkeypatch):
    monkeypatch.setattr(batch, "_FULL_SECONDS", 0)
    worker = connect(tools=[tool("look")])
    api.send(api.agent())
    model.calls(*(call("look", n=n) for n in range(20)))

    for task in [worker.tool_task() for _ in range(20)]:
        result = {"task_id": task["task_id"], "status": "ok", "result": str(task["input"]["n"])}
        worker.socket.send(json.dumps([None, None, "worker:lobby", "tool_result", result]))

    assert model.finishes() == [str(n) for n in range(20)]


def test_a_tenant_that_has_filled_a_batch_goes_after_the_others():
    backlog = Backlog()
    busy, quiet = (Job(Deliver(ConversationRef(id, id, id), Tick())) for id in (1, 2))
    backlog.put_back([quiet, busy])

    backlog.deprioritize(1, seconds=60)

    assert [backlog.take(10, 1), backlog.take(10, 1), backlog.size] == [[quiet], [busy], 0]


@tries("fork_bytes")
def test_a_history_that_is_too_long_to_copy_is_not_forked(api, model, settings):
    settings.LIMITS = replace(LIMITS, fork_bytes=3 * 2048)
    run_id = api.send(api.agent())
    for _ in range(2):
        model.calls(call("list_agents"))
    model.finishes()
    assert "HANDRAIL_MAX_FORK_BYTES=6144" in api.post(f"/runs/{run_id}/fork", 413, step=2)["error"]
    api.post(f"/runs/{run_id}/fork", step=1)
