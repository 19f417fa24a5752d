"""Tool calls: their order, their arguments and their results."""

import pytest

from tests.support.worker import call, tool

TOOLS = [tool("pay", side_effect=True), tool("look")]


@pytest.fixture
def shop(connect):
    return connect(tools=TOOLS)


def test_side_effects_go_one_at_a_time_while_other_calls_run_beside_them(api, model, shop):
    api.send(api.agent())
    model.calls(call("pay", n=1), call("pay", n=2), call("look"))
    first, look = shop.tool_task(), shop.tool_task()
    assert (first["input"], look["tool_name"], shop.unread()) == ({"n": 1}, "look", [])
    shop.fail(look, "A read that fails skips nothing")
    shop.returns(first, "Paid")
    assert shop.tool_task()["input"] == {"n": 2}


def test_a_failed_or_denied_side_effect_skips_those_behind_it(api, model, shop):
    second = [{"arg": "n", "op": "==", "value": 2}]
    api.send(api.agent(policy={"rules": [{"tool": "pay", "verdict": "deny", "when": second}]}))
    model.calls(call("pay", n=1), call("pay", n=2), call("pay", n=3))
    shop.returns(shop.tool_task(), "Paid")
    results = [message["content"] for message in model.calls(call("pay", n=4), call("pay", n=5))["messages"][-3:]]
    assert (results[0], "denied by policy" in results[1], "skipped" in results[2]) == ("Paid", True, True)
    shop.fail(shop.tool_task(), "Declined")
    assert "skipped" in model.finishes()[1]
    assert shop.unread() == []


def test_with_parallel_side_effects_all_go_at_once(api, model, shop):
    api.send(api.agent(side_effects="parallel"))
    model.calls(call("pay", n=1), call("pay", n=2))
    assert [shop.tool_task()["input"]["n"] for _ in range(2)] == [1, 2]


def test_a_deferred_call_holds_no_worker_and_rest_brings_its_result(api, api_as, admin, outsider, model, shop):
    run_id = api.send(api.agent())
    model.calls(call("pay"))
    task = shop.tool_task()
    shop.result(task, status="deferred")
    shop.send("phx_leave", {})
    assert api.run(run_id)["state"] == "running"

    path, worker = f"/calls/{task['idempotency_key']}/result", api_as(admin, "worker")
    api_as(outsider).post(path, 404, result="Forged")
    for wrong in ("nonsense", f"{run_id}-c00000001-{'0' * 16}"):
        worker.post(f"/calls/{wrong}/result", 404, result="Forged")
    for body in ({}, {"result": 1, "error": "Both"}):
        worker.post(path, 422, **body)
    assert worker.post(path, 202, result={"paid": True})["run_id"] == run_id
    worker.post(path, 202, error="Too late")
    assert model.finishes() == ['{"paid":true}']
    assert (len(api.events(run_id, "tool_duplicate")), api.get("/asks")) == (1, [])


@pytest.mark.parametrize(("name", "when_lost"), [("pay", "retry"), ("pay", "fail"), ("look", "ask")])
def test_when_lost_overrides_what_a_tool_declares(api, model, shop, connect, name, when_lost):
    api.send(api.agent(policy={"rules": [{"tool": name, "verdict": "allow", "when_lost": when_lost}]}))
    model.calls(call(name))
    task = shop.tool_task()
    shop.close()
    if when_lost == "retry":
        assert connect(tools=TOOLS).tool_task()["idempotency_key"] == task["idempotency_key"]
    elif when_lost == "fail":
        assert "it may have run" in model.finishes()[0]
    else:
        assert api.open_asks()[0]["kind"] == "lost_call"


def versioned(kind):
    return [tool("look", input_schema={"type": "object", "properties": {"id": {"type": kind}}})]


def test_during_a_deploy_a_call_goes_to_a_worker_whose_own_schema_accepts_it(api, model, connect):
    old, new = connect(tools=versioned("integer"), concurrency=100), connect(tools=versioned("string"), concurrency=1)
    api.send(api.agent(tools=["look"]))
    task = model.calls(call("look", id="a"), call("look", id="b"))
    assert task["tools"][0]["parameters"]["properties"]["id"] == {"type": "string"}
    for _ in range(2):
        new.returns(new.tool_task(), "Seen")
    assert (model.finishes(), old.unread()) == (["Seen", "Seen"], [])


def test_a_waiting_call_that_no_version_accepts_any_more_goes_back_to_the_model(api, model, connect):
    connect(tools=versioned("integer")).send("phx_leave", {})
    api.send(api.agent())
    model.calls(call("look", id=7))
    new = connect(tools=versioned("string"))
    assert "its schema changed" in model.finishes()[0]
    assert new.unread() == []


def test_a_worker_that_demands_approval_never_gets_a_call_judged_by_a_laxer_version(api, model, connect):
    strict = connect(tools=[tool("wipe", requires_approval=True)], concurrency=100)
    lax = connect(tools=[tool("wipe")], concurrency=1)
    api.send(api.agent())
    model.calls(call("wipe"))
    lax.returns(lax.tool_task(), "Wiped")
    lax.send("phx_leave", {})
    model.calls(call("wipe"))
    (ask,) = api.open_asks()
    assert strict.unread() == []
    api.post(f"/asks/{ask['id']}/approve")
    assert strict.tool_task()["approved"]


def test_a_call_that_a_worker_cannot_repeat_is_not_repeated_because_another_version_can(api, model, connect):
    old = connect(tools=[tool("pay", side_effect=True)])
    connect(tools=[tool("pay", side_effect=True, idempotent=True)]).send("phx_leave", {})
    api.send(api.agent())
    model.calls(call("pay"))
    old.tool_task()
    old.close()
    assert api.open_asks()[0]["kind"] == "lost_call"


def test_running_a_lost_call_again_is_no_approval(api, model, shop, connect):
    api.send(api.agent())
    model.calls(call("pay"))
    shop.tool_task()
    shop.close()
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    assert not connect(tools=TOOLS).tool_task()["approved"]


def test_a_lost_attempts_result_wins_over_the_attempt_that_is_out(api, model, shop, connect):
    run_id = api.send(api.agent())
    model.calls(call("look"))
    first = shop.tool_task()
    shop.close()
    second = (back := connect(tools=TOOLS)).tool_task()
    back.returns(first, "First")

    assert back.push("cancel") == {"task_id": second["task_id"]}
    back.returns(second, "Second")
    assert model.finishes() == ["First"]
    assert [duplicate["content"] for duplicate in api.events(run_id, "tool_duplicate")] == ["Second"]
