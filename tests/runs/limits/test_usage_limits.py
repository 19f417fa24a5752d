"""Usage limits, over one run and over a tree."""

import pytest

from tests.runs.family import background, launch, results
from tests.support.waiting import until
from tests.support.worker import call, tool

PRICED = "claude-sonnet-5"
"""A worker's model that genai-prices knows."""


def limited(**limits):
    return {"policy": {"limits": limits}}


def tree(api, run_id, figure):
    return sum(run[figure] for run in api.get(f"/runs/{run_id}/tree"))


def test_a_root_capped_at_three_requests_with_a_looping_child_makes_three_in_the_whole_tree(api, model, family):
    family.start(**limited(max_requests=3)).does("Lead", launch())
    for _ in range(2):
        family.does("Your part", call("list_agents"))

    error = api.reaches(family.root, "failed")["error"]
    assert error.startswith("usage limit exceeded: max_requests=3, set by the policy of agent:lead.")
    assert family.child()["error"].startswith("usage limit exceeded: max_requests=3")
    assert (model.unread(), tree(api, family.root, "requests")) == ([], 3)


def test_a_childs_own_limit_fails_only_the_child(api, family):
    family.start(child=limited(max_requests=1)).does("Lead", launch())
    family.does("Your part", call("list_agents"))
    (report,) = results(family.does("Lead", says="I did it myself."))
    assert report["error"].startswith("usage limit exceeded: max_requests=1")
    api.reaches(family.root, "completed")


@pytest.mark.parametrize(("policy", "message", "whose"), [(5, 1, "the message"), (1, 5, "the tenant's policy")])
def test_a_message_tightens_limits_and_never_loosens_them(api, model, policy, message, whose):
    api.put("/policy", limits={"max_requests": policy})
    run_id = api.send(api.agent(), limits={"max_requests": message})
    model.calls(call("list_agents"))
    assert f"max_requests=1, set by {whose}" in api.reaches(run_id, "failed")["error"]


def test_a_queued_message_keeps_its_limits(api, model):
    agent = api.agent()
    api.send(agent, conversation_key="k")
    queued = api.send(agent, conversation_key="k", if_busy="queue", limits={"max_requests": 0})
    model.finishes()
    assert "max_requests=0" in api.reaches(queued, "failed")["error"]


def test_a_limit_that_is_set_later_binds_a_live_run(api, model):
    run_id = api.send(agent := api.agent())
    task = model.request()
    api.put(f"/agents/{agent}", **limited(max_requests=1))
    model.say(task, "", call("list_agents"))
    assert api.reaches(run_id, "failed")["failure_metadata"]["reason"] == "usage_limit"


def test_a_call_that_lacks_room_only_for_other_reservations_waits_its_turn(api, model, family):
    roomy = {"model_settings": {"max_tokens": 50_000}, "tools": ["wait"]}
    family.start(child=roomy, model_settings={"max_tokens": 100}, **limited(max_tokens=80_000))
    family.does("Lead", launch("One"), launch("Two"), launch("Three"))

    for name in ("One", "Two", "Three"):
        task = family.next(name)
        assert (task["max_tokens"], model.unread()) == (50_000, [])
        model.say(task, "Done.")

    assert [report["status"] for report in results(family.does("Lead", says="All done."))] == ["completed"] * 3
    assert "waiting_for_room" in api.events(family.child("Three")["id"])


def test_a_call_whose_worst_case_does_not_fit_never_goes_out(api, model):
    run = api.reaches(api.send(api.agent(model=PRICED, **limited(max_cost_usd="0.01"))), "failed")
    assert "max_cost_usd=$0.01" in run["error"]
    assert "`max_tokens`" in run["error"]
    assert (model.unread(), run["cost_usd"]) == ([], "0")


def test_an_unpriced_model_is_refused_under_a_cap_on_money_and_is_never_free(api, model):
    refused = api.reaches(api.send(agent := api.agent(), limits={"max_cost_usd": 5}), "failed")
    assert "'by-hand' is unpriced, and the message sets max_cost_usd" in refused["error"]

    run_id = api.send(agent)
    model.finishes()
    assert [api.reaches(run_id, "completed")[key] for key in ("cost_usd", "unpriced_calls")] == [None, 1]


def test_a_turns_calls_fit_together_or_none_of_them_runs(api, model, connect):
    tools = connect(tools=[tool("look")])
    run_id = api.send(api.agent(**limited(max_tool_calls=2)))
    model.calls(call("look"), call("look"), call("look"))
    assert "max_tool_calls=2" in api.reaches(run_id, "failed")["error"]
    assert (tools.unread(), len(api.events(run_id, "tool_result"))) == ([], 3)


def test_each_attempt_counts_and_only_a_broken_one_is_charged_an_estimate(api, model):
    run_id = api.send(api.agent(model=PRICED, retry={"initial_delay": 0}, **limited(max_requests=2)))
    model.fail(model.request(), "Slow down", error_type="http", http_status=429)
    model.fail(model.request(), "The stream broke", error_type="transport")

    run = api.reaches(run_id, "failed")
    turned_away, broken = api.events(run_id, "attempt_charged")
    assert (turned_away["cost_usd"], turned_away["estimated"]) == ("0", False)
    assert (broken["usage"]["output_tokens"], broken["estimated"]) == (32_000, True)
    assert broken["usage"]["input_tokens"] > 0
    assert (run["cost_usd"], "max_requests=2" in run["error"]) == (broken["cost_usd"], True)


def test_a_call_that_is_cancelled_is_charged_only_if_it_was_out(api, connect):
    agent = api.agent(model=PRICED)
    api.post(f"/runs/{(unsent := api.send(agent))}/cancel", force=True)
    model = connect(capabilities=["llm"])
    out = api.send(agent)
    model.request()
    api.post(f"/runs/{out}/cancel", force=True)
    assert [api.run(id)["requests"] for id in (unsent, out)] == [0, 1]
    assert api.run(out)["output_tokens"] == 32_000


def test_an_admin_raises_a_limit_once_for_all_who_reached_it(api, api_as, admin, family):
    family.start(**limited(max_requests=1, on_limit="ask")).does("Lead", launch("One"), launch("Two"))
    (first,) = api.open_asks()
    assert [family.child(name)["state"] for name in ("One", "Two")] == ["waiting", "deferred"]
    assert (first["kind"], first["arguments"], family.state) == ("limit", {"max_requests": 2}, "deferred")

    api_as(admin, "operator").post(f"/asks/{first['id']}/approve", 403)
    api.post(f"/asks/{first['id']}/answer", 409, answer="Yes")
    assert "at least 2" in str(api.post(f"/asks/{first['id']}/approve", 422, arguments={"max_requests": 1}))
    assert "only max_requests" in str(api.post(f"/asks/{first['id']}/approve", 422, arguments={"max_tokens": 9}))
    api.post(f"/asks/{first['id']}/approve", arguments={"max_requests": 4})

    assert [ask["status"] for ask in api.get("/asks")] == ["approved"]
    for name in ("One", "Two", "Lead"):
        family.does(name, says="Done.")
    api.reaches(family.root, "completed")
    assert api.events(family.root, "limit_raised") == [{"limits": {"max_requests": 4}, "by": "key:admin"}]


def test_denying_a_raise_ends_the_run_that_the_limit_covers(api, family):
    family.start(**limited(max_requests=1, on_limit="ask")).does("Lead", launch("One"), background("Two"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/deny", reason="Too dear")
    error = api.reaches(family.root, "failed")["error"]
    assert error.startswith("usage limit exceeded")
    assert error.endswith("They said: Too dear")
    assert [ask["status"] for ask in api.get("/asks")] == ["denied"]


def test_when_the_run_that_asked_about_a_limit_is_cancelled_another_asks(api, family):
    family.start(**limited(max_requests=1, on_limit="ask")).does("Lead", launch("One"), launch("Two"), launch("Three"))
    (first,) = api.open_asks()
    api.post(f"/runs/{first['run_id']}/cancel")
    assert api.open_asks()[0]["run_id"] == family.child("Two")["id"]

    api.post(f"/runs/{family.root}/cancel")
    api.reaches(family.root, "cancelled")
    assert [ask["status"] for ask in api.get("/asks")] == ["cancelled"] * 2


def test_held_calls_run_once_their_limit_is_raised_and_unreadable_ones_still_do_not(api, model, connect):
    tools = connect(tools=[tool("look")])
    api.send(api.agent(**limited(max_tool_calls=1, on_limit="ask")))
    model.calls(call("look"), {"id": "x", "name": "look", "arguments": '{"a":'})
    (ask,) = api.open_asks()
    assert tools.unread() == []

    api.post(f"/asks/{ask['id']}/approve")
    tools.returns(tools.tool_task(), "Seen")
    seen, unreadable = model.finishes()
    assert (seen, "not valid JSON" in unreadable) == ("Seen", True)


def test_a_limit_that_must_fail_is_not_lifted_by_one_that_asks(api, model):
    api.put("/policy", limits={"max_requests": 1})
    run_id = api.send(api.agent(), limits={"max_requests": 1, "on_limit": "ask"})
    model.calls(call("list_agents"))
    assert "the tenant's policy" in api.reaches(run_id, "failed")["error"]


def test_a_cancel_closes_the_ask_about_a_limit(api):
    run_id = api.send(api.agent(**limited(max_requests=0, on_limit="ask")))
    (ask,) = api.open_asks()
    api.post(f"/runs/{run_id}/cancel")
    until(lambda: api.get(f"/asks/{ask['id']}")["status"] == "cancelled")
    assert api.run(run_id)["state"] == "cancelled"


def test_raising_the_limit_in_the_policy_closes_its_ask(api, model):
    run_id = api.send(agent := api.agent(**limited(max_requests=0, on_limit="ask")))
    (ask,) = api.open_asks()
    api.put(f"/agents/{agent}", **limited(max_requests=1))
    model.finishes()
    assert (api.reaches(run_id, "completed")["requests"], api.get(f"/asks/{ask['id']}")["status"]) == (1, "superseded")


def test_a_childs_message_does_not_follow_the_end_of_a_run_that_a_limit_has_just_failed(api, family):
    family.start(**limited(max_requests=3)).does("Lead", background())
    family.does("Lead", says="I'll wait.")
    family.does("Your part", *[call("send", to="parent", message="News")] * 2)

    assert (family.state, api.events(family.root)[-1]) == ("failed", "run_failed")
