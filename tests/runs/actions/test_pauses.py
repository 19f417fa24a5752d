"""Pausing an agent, a tool or a tenant: what waits, what goes on, and who may resume."""

import threading
from contextlib import contextmanager
from html import escape

import pytest

from handrail import Client, NotFound
from handrail_server.agents.models import Pause
from handrail_server.runs.actions import pauses
from handrail_server.runs.models import Task
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor
from handrail_server.workers.gateway import dispatcher
from tests.dashboard.pages.people import Person
from tests.runs.family import background, launch, results
from tests.support.waiting import until
from tests.support.worker import call, tool

PAY = tool("pay", side_effect=True)


@pytest.fixture(autouse=True)
def one_node(monkeypatch):
    """No other node must be waited for. tests/serving/test_pause_on_two_nodes.py has one."""
    monkeypatch.setattr(pauses, "_has_other_nodes", lambda: False)


def blocked_on(api, run_id):
    return api.reaches(run_id, "blocked")["blocked_on"]


def test_a_paused_agents_messages_wait_while_another_agent_uses_the_same_model(api, model):
    broken, other = api.agent("broken"), api.agent("other")
    (pause,) = api.post(f"/agents/{broken}/pause", reason=" It mails\nstrangers ")
    waiting = [api.send(broken, f"Message {n}") for n in range(3)]
    going = api.send(other, "Mine")
    assert model.requests(1).keys() == {"Mine"}
    assert api.run(going)["state"] == "running"
    assert blocked_on(api, waiting[0]) == "The agent 'broken' is paused by key:admin: It mails strangers."
    assert sorted(run["id"] for run in api.get("/runs", state="blocked")) == waiting
    assert api.get("/pauses") == [pause]
    assert api.post(f"/agents/{broken}/resume", reason="Fixed") == []
    assert model.requests(3).keys() == {"Message 0", "Message 1", "Message 2"}
    lifted, made = api.get("/audit", action="pause.*")
    assert (made["target"], made["details"]["reason"]) == (f"agent:{broken}", "It mails strangers")
    assert (lifted["action"], lifted["details"]["paused_by"]) == ("pause.lift", ["key:admin"])


def test_a_call_that_is_out_finishes_and_the_next_one_waits(api, model, connect):
    bank, run = connect(tools=[PAY]), api.send(api.agent())
    model.calls(call("pay", amount=1), call("pay", amount=2))
    first = bank.tool_task()
    api.post("/pause")
    bank.returns(first, "Paid 1")
    assert blocked_on(api, run) == "The whole tenant is paused by key:admin."
    assert not bank.unread()
    api.post("/resume")
    bank.returns(bank.tool_task(), "Paid 2")
    assert model.finishes() == ["Paid 1", "Paid 2"]


@pytest.mark.database
def test_calls_that_were_queued_before_the_pause_stay_queued(api, family, model, connect):
    connect(tools=[PAY]).send("phx_leave", {})
    family.start().does("Lead", launch())
    family.does("Your part", call("pay", amount=1))
    api.post(f"/agents/{family.agent}/pause")
    assert "The agent 'lead' is paused" in blocked_on(api, family.child()["id"])
    api.send(api.agent("other"), "Other")
    family.does("Other", call("pay", amount=2))
    bank = connect(tools=[PAY], concurrency=1)
    task = bank.tool_task()
    assert task["input"] == {"amount": 2}
    api.post(f"/agents/{family.agent}/resume")
    bank.returns(task, "Paid")
    assert bank.tool_task()["input"] == {"amount": 1}


@pytest.mark.database
def test_the_dispatcher_corrects_the_marks_if_the_node_dies_right_after_the_commit(api, connect, monkeypatch):
    monkeypatch.setattr(pauses, "update_marks", lambda tenant_id: None)
    run = api.send(agent := api.agent())
    api.post(f"/agents/{agent}/pause")
    model = connect(capabilities=["llm"])
    until(lambda: "is paused" in (api.run(run)["blocked_on"] or ""))
    assert not model.unread()
    api.post(f"/agents/{agent}/resume")
    assert model.request()["run_id"] == run


@contextmanager
def frozen_before_sending(monkeypatch):
    """Stops the dispatcher between a call's commit and its sending. Yields the event that says it is there."""
    frames_for, arrived, thawed = dispatcher.frames_for, threading.Event(), threading.Event()

    def late(tasks):
        for frame in frames_for(tasks):
            arrived.set()
            assert thawed.wait(30)
            yield frame

    monkeypatch.setattr(dispatcher, "frames_for", late)
    try:
        yield arrived
    finally:
        thawed.set()


@pytest.mark.database
@pytest.mark.parametrize("hears_of_it", [True, False])
def test_a_call_that_had_its_worker_before_the_pause_is_not_sent_after_it(api, model, monkeypatch, hears_of_it):
    agent = api.agent()
    with frozen_before_sending(monkeypatch) as arrived:
        run = api.send(agent)
        assert arrived.wait(30)
        assert Task.objects.get(run_id=run).holder_id
        if not hears_of_it:  # As if another node took the request, and its message were lost.
            monkeypatch.setattr(pubsub, "publish", lambda message: None)
            monkeypatch.setattr(pauses, "_has_other_nodes", lambda: True)
        api.post(f"/agents/{agent}/pause")
    assert "is paused" in blocked_on(api, run)
    assert not model.unread()
    api.post(f"/agents/{agent}/resume")
    model.finishes()
    assert api.reaches(run, "completed")["retry_count"] == 0


def test_a_lost_call_and_a_retry_wait(api, connect, pass_time):
    agent, model = api.agent(), connect(capabilities=["llm"])
    failing, lost = api.send(agent, "Failing"), api.send(agent, "Lost")
    tasks = model.requests(2)
    api.post(f"/agents/{agent}/pause")
    model.fail(tasks["Failing"], "Busy", error_type="http", http_status=503)
    other = connect(capabilities=["llm"])
    model.send("phx_leave", {})
    model.close()
    pass_time(3600)
    assert all("is paused" in blocked_on(api, run) for run in (failing, lost))
    assert not other.unread()
    api.post(f"/agents/{agent}/resume")
    assert other.requests(2).keys() == {"Failing", "Lost"}


def test_a_paused_agent_can_be_launched_and_waits(api, family):
    family.start()
    child = next(agent["id"] for agent in api.get("/agents") if agent["name"] == "child")
    api.post(f"/agents/{child}/pause")
    family.does("Lead", launch())
    assert "The agent 'child' is paused" in blocked_on(api, family.child()["id"])
    api.post(f"/agents/{child}/resume")
    family.does("Your part", says="Done")
    assert results(family.next("Lead"))[0]["output"] == "Done"


def test_built_in_calls_in_a_reply_that_arrives_after_the_pause_wait_and_keep_their_order(api, model):
    agent = api.agent(
        delegation="persisted", memory=True, policy={"rules": [{"tool": "memory_write", "verdict": "allow"}]}
    )
    run, task = api.send(agent), model.request()
    api.post(f"/agents/{agent}/pause")
    made = call("create_agent", name="made", description="Helps", instructions="Help.")
    model.say(task, "", call("memory_write", title="Tea", body="Green"), made, launch(agent_name="made"))
    assert "is paused" in blocked_on(api, run)
    assert (api.get(f"/agents/{agent}/memories"), len(api.get("/runs"))) == ([], 1)
    api.post(f"/agents/{agent}/resume")
    childs_task = model.request()
    assert len(api.get(f"/agents/{agent}/memories")) == 1
    api.post(f"/agents/{agent}/pause")
    model.say(childs_task, "", call("finish", result="Done"))
    assert "The agent 'helper' is paused" in blocked_on(api, childs_task["run_id"])


def test_a_paused_built_in_tool_waits_and_can_be_cancelled(api, family):
    api.post("/tools/launch_agent/pause")
    family.start().does("Lead", background())
    assert blocked_on(api, family.root) == "The tool 'launch_agent' is paused by key:admin."
    api.post(f"/runs/{family.root}/cancel")
    api.reaches(family.root, "cancelled")
    assert len(api.get("/runs")) == 1
    assert not Task.objects.filter(run_id=family.root).exists()


def test_a_childs_question_does_not_time_out_while_its_parent_is_paused(api, family, pass_time):
    family.start().does("Lead", launch())
    family.does("Your part", call("ask_parent", question="Which?"))
    task, child = family.next("Lead"), family.child()
    api.post(f"/agents/{family.agent}/pause")
    family.model.say(task, "", call("answer_agent", child_id=child["conversation_id"], answer="That one"))
    pass_time(100_000)
    until(lambda: api.events(child["id"], "parent_timer_moved"))
    api.post(f"/agents/{family.agent}/resume")
    assert results(family.next("Your part")) == ["That one"]


def test_an_approved_call_waits_and_is_asked_again_if_its_approval_has_expired(api, model, connect, pass_time):
    bank = connect(tools=[PAY])
    run = api.send(api.agent(policy={"rules": [{"tool": "pay", "verdict": "ask", "valid_for": 60}]}))
    model.calls(call("pay", amount=1))
    api.post("/tools/pay/pause")
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    assert "The tool 'pay' is paused" in blocked_on(api, run)
    pass_time(61)
    api.post("/tools/pay/resume")
    api.open_asks()
    assert not bank.unread()


def test_calls_that_a_pause_has_gathered_do_not_pass_a_running_total_together(api, model, connect, pass_time):
    bank, total = connect(tools=[PAY]), {"of": "amount", "within": 3600, "over": 100}
    agent = api.agent(policy={"rules": [{"tool": "pay", "verdict": "ask", "total": total}]})
    api.post("/tools/pay/pause")
    for _ in range(2):
        pass_time(7200)
        run = api.send(agent)
        model.calls(call("pay", amount=80))
        blocked_on(api, run)
    api.post("/tools/pay/resume")
    api.open_asks()
    bank.tool_task()
    assert not bank.unread()


def test_a_tools_pause_outlasts_forgetting_it_and_its_workers_return(api, model, connect):
    bank, run = connect(tools=[PAY]), api.send(api.agent())
    api.post("/tools/pay/pause")
    model.calls(call("pay", amount=1))
    bank.send("phx_leave", {})
    until(lambda: not [worker for worker in api.get("/workers") if worker["tools"]])
    api.delete("/tools/pay")
    bank = connect(tools=[PAY])
    assert "The tool 'pay' is paused" in blocked_on(api, run)
    assert not bank.unread()
    api.post("/tools/pay/resume")
    assert bank.tool_task()["input"] == {"amount": 1}


def test_an_agents_pause_outlasts_a_rename_apply_and_being_made_again(api, model):
    first = api.agent("support")
    api.post(f"/agents/{first}/pause")
    api.put(f"/agents/{first}", name="desk")
    api.post("/apply", agents=[{"name": "desk", "model": "by-hand", "policy": {}}])
    api.delete(f"/agents/{first}")
    api.post("/apply", agents=[{"name": "desk", "model": "by-hand"}])
    ((second, name),) = [(agent["id"], agent["name"]) for agent in api.get("/agents")]
    assert (name, second != first) == ("desk", True)
    api.put(f"/agents/{second}", name="front")
    assert "The agent 'front' is paused" in blocked_on(api, run := api.send(second))
    api.post(f"/agents/{second}/resume")
    assert model.request()["run_id"] == run


def test_resuming_the_tenant_leaves_an_agents_pause(api, model):
    agent = api.agent()
    api.post("/pause")
    api.post(f"/agents/{agent}/pause")
    assert "The whole tenant" in blocked_on(api, run := api.send(agent))
    api.post("/resume")
    assert "The agent 'helper'" in blocked_on(api, run)
    assert not model.unread()


def test_only_the_same_person_or_an_admin_lifts_a_pause(admin, api, api_as):
    ada, bob = (Actor(admin.tenant, Role.OPERATOR, f"{name}@example.com") for name in ("ada", "bob"))
    pauses.pause(ada, pauses.TENANT, "Mine")
    operator = api_as(admin, "operator")
    refusal = operator.post("/resume", 403)
    assert "paused by ada@example.com. Only that person or an admin" in str(refusal)
    assert len(operator.post("/pause")) == len(operator.post("/pause", reason="Again")) == 2
    assert [each["paused_by"] for each in operator.post("/resume")] == [ada.name]
    pauses.pause(bob, pauses.TENANT)
    assert [each.paused_by for each in pauses.resume(ada, pauses.TENANT)] == [bob.name]
    assert api.post("/resume") == api.post("/resume") == []
    assert not Pause.objects.filter(tenant=admin.tenant).exists()


def test_an_operators_key_lifts_no_pause_of_its_maker_or_of_their_other_keys(admin, api_as):
    boss = Person(admin, "admin")
    maker = Actor(admin.tenant, Role.ADMIN, boss.email, user_id=boss.member.user_id)
    pager, script = api_as(maker, "operator"), api_as(maker, "operator")
    pauses.pause(maker, pauses.TENANT, "The admin's")
    pager.post("/pause", reason="The pager's")
    script.post("/resume", 403)
    script.post("/pause", reason="The script's")
    assert [each["reason"] for each in script.post("/resume")] == ["The admin's", "The pager's"]


def test_a_message_to_a_conversation_that_a_pause_holds_is_queued(api, model):
    agent, busy = api.agent(), api.agent("busy")
    api.send(busy, "Not paused", conversation_key="k")
    model.request()
    api.post(f"/agents/{agent}/pause", reason="It loops")
    first = api.send(agent, "One", conversation_key="k")
    second = api.send(agent, "Two", conversation_key="k")
    assert (api.run(second)["state"], api.run(second)["blocked_on"]) == ("queued", blocked_on(api, first))
    assert (
        api.run(api.send(busy, "Behind a call that is out", conversation_key="k", if_busy="queue"))["blocked_on"]
        is None
    )
    refusal = api.post(f"/agents/{agent}/messages", 409, content="Three", conversation_key="k", if_busy="reject")
    assert "is paused by key:admin: It loops." in str(refusal)
    api.post(f"/agents/{busy}/messages", 409, content="As usual", conversation_key="k")
    api.post(f"/agents/{agent}/resume")
    for run in (first, second):
        model.say(model.request(), "Done")
        api.reaches(run, "completed")


def test_the_list_of_runs_names_the_pause_for_which_a_parent_waits(admin, api, family):
    family.start().does("Lead", launch())
    task = family.next("Your part")
    api.post(f"/agents/{family.agent}/pause", reason="It loops")
    family.model.say(task, "", call("list_agents"))
    blocked_on(api, family.child()["id"])
    parent = family.child()["parent_run_id"]
    api.reaches(parent, "awaiting_children")
    assert f">{escape(api.run(parent)['blocked_on'])}</span>" in Person(admin, "viewer").sees("runs")
    assert "It loops" in api.run(parent)["blocked_on"]


def test_a_message_is_queued_when_a_pause_holds_a_call_of_a_child(api, family, connect):
    connect(tools=[PAY])
    api.post("/tools/pay/pause")
    family.start().does("Lead", launch())
    family.does("Your part", call("pay", amount=1))
    cause = blocked_on(api, family.child()["id"])
    (conversation,) = api.get(f"/agents/{family.agent}/conversations")
    api.send(family.agent, "Hello?", conversation_key=conversation["key"])
    roots = api.get("/runs", root="true")
    assert [(run["state"], run["blocked_on"]) for run in roots] == [("queued", cause), ("awaiting_children", cause)]


def test_a_late_repeat_of_the_request_does_not_pause_again(api):
    first = api.post("/pause", headers={"Idempotency-Key": "k"})
    api.post("/resume")
    assert api.post("/pause", headers={"Idempotency-Key": "k"}) == first
    assert api.get("/pauses") == []


def test_bad_input_pauses_nothing(api):
    assert "launch_agent" in str(api.post("/tools/lanch_agent/pause", 404))
    assert "reason" in str(api.post("/pause", 422, reason="x" * 501))
    assert "reason" in str(api.post("/pause", 422, raeson="typo"))
    api.delete(f"/agents/{(removed := api.agent())}")
    api.post(f"/agents/{removed}/pause", 404)
    assert api.get("/pauses") == []


def test_the_sdk_resumes_an_agent_that_has_been_removed(api):
    agent = api.agent()
    with Client(api.url, api.key) as client:
        with pytest.raises(ValueError, match="exactly one"):
            client.resume(reason="Nothing is named")
        with pytest.raises(NotFound, match="Did you mean 'helper'"):
            client.pause(agent="helpr")
        paused = client.pause(agent="helper", reason="Why") + client.pause(tool="wait") + client.pause(everything=True)
        assert client.list_pauses() == paused
        api.delete(f"/agents/{agent}")
        assert client.resume(agent="helper") == []
        assert [pause.scope for pause in client.list_pauses()] == ["tool", "tenant"]
