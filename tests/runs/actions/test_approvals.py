"""Calls that policy allows only after a person approves them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runs.family import background, results
from tests.support.worker import call, tool

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}, "amount": {"type": "number"}}}
TOOLS = [tool("refund", side_effect=True, input_schema=SCHEMA), tool("mail", side_effect=True), tool("look")]


def rule(verdict, name="refund", **more):
    return {"tool": name, "verdict": verdict, **more}


def over(amount):
    return [{"arg": "amount", "op": ">", "value": amount}]


@pytest.fixture
def shop(connect):
    return connect(tools=TOOLS)


@pytest.fixture
def gated(api, model, shop):
    """Starts a run whose refund waits for approval under the rules given. Returns the run's id and the ask."""

    def start(*rules, **message):
        run_id = api.send(api.agent(policy={"rules": rules or [rule("ask")]}), **message)
        model.calls(call("refund", to="a", amount=500))
        return run_id, api.open_asks()[0]

    return start


def test_an_approval_covers_one_call_with_the_arguments_shown(api, model, shop, gated):
    run_id, ask = gated()
    assert (ask["kind"], ask["tool"], ask["arguments"]) == ("approval", "refund", {"to": "a", "amount": 500})
    assert ask["reason"] == "rule 1 of the policy of agent:helper"
    assert '"amount":500' in api.run(run_id)["waiting_for"]["question"]
    assert shop.unread() == []

    api.post(f"/asks/{ask['id']}/approve", 202)
    task = shop.tool_task()
    assert (task["input"], task["approved"]) == (ask["arguments"], True)
    shop.returns(task, "Refunded")
    model.calls(call("refund", to="a", amount=500))
    assert api.open_asks()[0]["id"] != ask["id"]
    assert shop.unread() == []


def test_a_denial_runs_nothing_and_the_model_reads_the_reason(api, model, shop, gated):
    run_id, ask = gated()
    api.post(f"/asks/{ask['id']}/deny", reason="Too much")
    assert model.finishes() == ["Error: refund was denied by a person. They said: Too much"]
    assert api.events(run_id, "tool_call_denied")[0]["by"] == "key:admin"
    assert shop.unread() == []


def test_text_never_settles_an_approval(api, gated):
    run_id, ask = gated(conversation_key="k")
    api.post(f"/asks/{ask['id']}/answer", 409, answer="yes")
    api.post(f"/runs/{run_id}/reply", 409, answer="yes")
    api.post(f"/runs/{run_id}/reply", 409, answer="yes", ask_id=ask["id"])
    api.post(f"/agents/{api.run(run_id)['agent_id']}/messages", 409, content="yes", conversation_key="k")
    assert api.open_asks() == [ask]


def test_approve_and_deny_at_the_same_moment_give_one_winner(api, shop, gated):
    _, ask = gated()
    with ThreadPoolExecutor(2) as pool:
        approve, deny = pool.map(
            lambda verb: api.http.post(f"/asks/{ask['id']}/{verb}").status_code, ("approve", "deny")
        )
    assert {approve, deny} == {202, 409}
    if approve == 202:
        shop.tool_task()
    assert shop.unread() == []


def test_after_a_cancel_the_conversation_goes_on_and_a_late_approval_is_refused(api, model, shop, gated):
    run_id, ask = gated(conversation_key="k")
    api.post(f"/runs/{run_id}/cancel")
    api.send(api.run(run_id)["agent_id"], "Never mind", conversation_key="k")
    api.post(f"/asks/{ask['id']}/approve", 409)
    assert model.request()["messages"][-2]["content"] == "Error: cancelled before it ran"
    assert shop.unread() == []


def test_only_the_edited_call_runs_and_the_model_is_told_what_changed(api, model, shop, gated):
    _, ask = gated()
    api.post(f"/asks/{ask['id']}/approve", arguments={"to": "b", "amount": 500})
    task = shop.tool_task()
    assert task["input"] == api.get(f"/asks/{ask['id']}")["edited_arguments"] == {"to": "b", "amount": 500}
    shop.returns(task, "Refunded")
    assert model.finishes() == ['Refunded\n\n[A person changed the arguments before this call ran: to is now "b".]']
    assert api.get("/audit", action="ask.approve")[0]["details"]["edited"]
    assert shop.unread() == []


def test_an_edit_is_checked_against_schema_and_policy_again(api, api_as, admin, gated):
    _, ask = gated(rule("ask"), rule("ask", when=over(1000), approvers=["admin"]), rule("deny", when=over(5000)))
    approve, operator = f"/asks/{ask['id']}/approve", api_as(admin, "operator")
    assert "amount" in api.post(approve, 422, arguments={"amount": "lots"})["error"]["arguments"][0]
    assert "denied by rule 3" in api.post(approve, 422, arguments={"amount": 9000})["error"]["arguments"][0]
    operator.post(approve, 403, arguments={"amount": 2000})
    assert api.open_asks()[0] | {"needs": ask["needs"]} == ask  # The operator's key is new among those who can.
    operator.post(approve, 202, arguments={"amount": 50})


def test_only_a_rules_approvers_decide_and_a_client_never_does(api, api_as, admin, gated):
    _, ask = gated(rule("ask", when=over(100), approvers=["admin"]))
    assert ask["approvers"] == [["admin"]]
    for role in ("operator", "client", "worker"):
        bearer = api_as(admin, role)
        bearer.post(f"/asks/{ask['id']}/approve", 403, on_behalf_of="admin")
        bearer.post(f"/asks/{ask['id']}/approve", 403, arguments={"amount": 1})
        bearer.post(f"/asks/{ask['id']}/deny", 403)
    api.post(f"/asks/{ask['id']}/approve", 202)


def test_an_expired_approval_is_a_denial(api, model, shop, gated, pass_time):
    _, ask = gated(rule("ask", expires_after=60))
    pass_time(60)
    assert "nobody approved it in time" in model.finishes()[0]
    api.post(f"/asks/{ask['id']}/approve", 409)
    assert shop.unread() == []


def test_an_approved_call_that_could_not_go_out_in_time_is_asked_again(api, shop, connect, gated, pass_time):
    _, ask = gated(rule("ask", valid_for=900))
    shop.send("phx_leave", {})
    api.post(f"/asks/{ask['id']}/approve")
    pass_time(900)
    back = connect(tools=TOOLS)
    (again,) = api.open_asks()
    assert (again["id"] != ask["id"], back.unread()) == (True, [])
    api.post(f"/asks/{again['id']}/approve")
    assert back.tool_task()["input"] == ask["arguments"]


def test_policy_is_checked_again_when_a_call_that_had_to_wait_goes_out(api, model, shop, connect, gated):
    run_id, ask = gated()
    api.put("/policy", rules=[rule("deny")])
    api.post(f"/asks/{ask['id']}/approve")
    shop.send("phx_leave", {})
    assert "denied by policy" in model.calls(call("mail"))["messages"][-1]["content"]

    assert api.run(run_id)["state"] == "blocked"
    api.put("/policy", rules=[rule("deny", "mail")])
    back = connect(tools=TOOLS)
    assert "denied by policy" in model.finishes()[0]
    assert back.unread() == shop.unread() == []
    assert api.get("/audit", action="tool.call_denied")[0]["details"]["by"] == "rule 1 of the tenant's policy"


def test_a_tool_that_is_always_denied_is_not_offered(api, model, shop):
    api.put("/policy", rules=[rule("deny", "mail")])
    api.send(api.agent(policy={"otherwise": "deny", "rules": [rule("allow", "@side_effect")]}))
    assert [offered["name"] for offered in model.calls(call("mail"))["tools"]] == ["refund"]
    assert "no tool named mail was offered" in model.finishes()[0]


def test_after_calls_counts_across_turns_and_runs_and_within_a_turn(api, model, shop):
    agent = api.agent(policy={"rules": [rule("ask", "look", after_calls=2)]})
    api.send(agent, conversation_key="k")
    model.calls(call("look", n=1))
    shop.returns(shop.tool_task(), "Seen")
    model.finishes()
    api.send(agent, conversation_key="k")
    model.calls(call("look", n=2), call("look", n=3))
    assert (shop.tool_task()["input"], api.open_asks()[0]["arguments"]) == ({"n": 2}, {"n": 3})


def test_an_ancestors_rule_gates_a_call_at_depth_two_and_the_result_flows_up(api, model, shop):
    api.agent("child")
    root = api.send(api.agent("lead", policy={"rules": [rule("ask")]}))
    for _ in range(2):
        model.calls(call("launch_agent", agent_name="child", message="Refund it"))
    model.calls(call("refund"))
    run = api.run(root)
    assert (run["state"], run["waiting_for"]["kind"], api.events(root, "tool_result")) == ("deferred", "approval", [])
    api.post(f"/asks/{run['waiting_for']['ask_id']}/approve")
    shop.returns(shop.tool_task(), "Refunded")
    for _ in range(3):
        task = model.request()
        model.say(task, task["messages"][-1]["content"])
    assert "Refunded" in api.run(root)["output"]


def test_a_launch_can_need_approval_too(api, model):
    api.agent("other")
    root = api.send(api.agent(policy={"rules": [rule("ask", "launch_agent")]}))
    model.calls(call("launch_agent", agent_name="helper", message="Go"))
    assert len(api.get(f"/runs/{root}/tree")) == 1
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"agent_name": "other", "message": "Go"})
    assert model.request()["agent"] == "other"


def test_under_child_humans_never_a_gated_call_fails_and_raises_no_ask(api, model, shop):
    api.agent("child", policy={"rules": [rule("ask")]})
    api.send(api.agent("lead", policy={"subagents": {"child_humans": "never"}}))
    model.calls(call("launch_agent", agent_name="child", message="Refund it"))
    model.calls(call("refund"))
    assert "Ask the agent that launched you" in model.finishes()[0]
    assert api.get("/asks") == shop.unread() == []


def test_an_allowlist_under_never_cannot_name_an_agent_that_asks(api):
    child = api.agent("child", policy={"rules": [rule("ask")]})
    never = {"subagents": {"mode": "allowlist", "allowed_agents": ["child"], "child_humans": "never"}}
    assert "policy.subagents.child_humans" in api.post("/agents", 422, name="lead", policy=never)["error"]
    api.put(f"/agents/{child}", policy={"rules": []})
    api.agent("lead", policy=never)
    assert "'lead'" in api.put(f"/agents/{child}", 422, policy={"rules": [rule("ask")]})["error"]["policy.rules"][0]
    assert api.get(f"/agents/{child}")["policy"]["rules"] == []


def test_nor_can_the_tenants_allowlist_under_never(api):
    child = api.agent("child", policy={"rules": [rule("ask")]})
    never = {"subagents": {"mode": "allowlist", "allowed_agents": ["child"], "child_humans": "never"}}
    assert list(api.put("/policy", 422, **never)["error"]) == ["subagents.child_humans"]
    api.post("/apply", policy=never, agents=[{"name": "child", "policy": {"rules": []}}])
    refusal = api.put(f"/agents/{child}", 422, policy={"rules": [rule("ask")]})["error"]
    assert "policy of the tenant" in refusal["policy.rules"][0]
    api.post("/apply", policy={}, agents=[{"name": "child", "policy": {"rules": [rule("ask")]}}])


def test_an_ask_shows_its_runs_metadata(api, model, shop):
    api.send(api.agent(policy={"rules": [rule("ask")]}), metadata={"customer": 7})
    model.calls(call("refund"))
    assert api.open_asks()[0]["metadata"] == {"customer": 7}


def test_a_tool_can_demand_approval_when_it_joins(api, model, connect):
    shop = connect(tools=[tool("refund", requires_approval=True)])
    api.send(api.agent(policy={"rules": [rule("allow")]}))
    model.calls(call("refund"))
    assert (api.open_asks()[0]["reason"], shop.unread()) == ("the tool's own demand", [])


def test_a_tool_can_demand_approval_from_inside_a_call_and_only_once(api, model, shop):
    api.send(api.agent())
    model.calls(call("refund"))
    first = shop.tool_task()
    shop.result(first, status="approval_required", reason="The order is old")
    (ask,) = api.open_asks()
    assert ask["reason"].endswith("The order is old")
    api.post(f"/calls/{first['idempotency_key']}/result", 409, result="Slipped past")

    api.post(f"/asks/{ask['id']}/approve")
    second = shop.tool_task()
    assert (first["approved"], second["approved"], second["idempotency_key"]) == (False, True, first["idempotency_key"])
    shop.result(second, status="approval_required")
    assert "although it had been given" in model.finishes()[0]


def test_explain_names_the_winning_rule_and_those_that_it_beat(api, shop):
    gate = rule("ask", "ref*", when=over(100), approvers=["admin"], **{"except": ["refund_preview"]})
    assert api.put("/policy", rules=[gate])["rules"][0].items() >= gate.items()
    agent = api.agent(policy={"rules": [rule("allow")], "subagents": {"mode": "disabled"}})

    explained = api.post("/policy/explain", agent="helper", tool="refund", arguments={"amount": 500})
    assert (explained["verdict"], explained["approvers"], explained["offered"]) == ("ask", [["admin"]], True)
    assert (explained["decided_by"]["layer"], explained["decided_by"]["rule"]["except"]) == (
        "tenant",
        ["refund_preview"],
    )
    assert [(other["layer"], other["verdict"]) for other in explained["others"]] == [("agent:helper", "allow")]
    assert api.post("/policy/explain", agent=agent, tool="refund", arguments={"amount": 5})["verdict"] == "allow"
    launch = api.post("/policy/explain", agent=agent, tool="launch_agent", arguments={"agent_name": "helper"})
    assert (launch["verdict"], launch["offered"]) == ("deny", False)
    assert "Did you mean 'refund'" in api.post("/policy/explain", 422, agent=agent, tool="refnd")["error"]["tool"][0]


def test_the_tenants_sub_agent_policy_binds_every_agent(api, model):
    api.agent("friend")
    agent = api.agent()
    api.put("/policy", subagents={"mode": "allowlist", "allowed_agents": ["friend"]})
    assert api.put("/policy", **api.get("/policy"))["subagents"]["allowed_agents"] == ["friend"]
    api.send(agent)
    model.calls(call("launch_agent", agent_name="helper", message="Go"))
    assert "not_allowlisted" in model.finishes()[0]


def test_after_calls_holds_in_whichever_order_calls_are_approved(api, model, shop):
    api.send(api.agent(policy={"rules": [rule("ask", "look"), rule("deny", "look", after_calls=1)]}))
    model.calls(*(call("look", n=n) for n in range(3)))
    for ask in reversed(api.open_asks(3)):
        api.post(f"/asks/{ask['id']}/approve")
    assert (shop.tool_task()["input"], shop.unread()) == ({"n": 2}, [])


def test_an_open_ask_shows_the_approvers_of_the_moment_and_the_defaults_that_would_apply(api, model, connect):
    connect(tools=[tool("rm", input_schema={"type": "object", "properties": {"path": {"default": "/prod"}}})])
    api.put("/policy", rules=[rule("ask", "rm", approvers=["gone@example.com"])])
    api.send(api.agent())
    model.calls(call("rm"))
    api.put("/policy", rules=[rule("ask", "rm", approvers=["admin"])])
    (ask,) = api.open_asks()
    assert (ask["approvers"], ask["reason"].endswith('{"path":"/prod"}')) == ([["admin"]], True)


def test_arguments_are_checked_before_anyone_is_asked_and_calls_without_ids_are_asked_about_apart(api, model, shop):
    api.send(api.agent(side_effects="parallel", policy={"rules": [rule("ask")]}))
    model.calls(*(call("refund", amount=amount) | {"id": ""} for amount in ("lots", 1, 2)))
    first, second = api.open_asks(2)
    api.post(f"/asks/{second['id']}/approve")
    api.post(f"/asks/{first['id']}/deny")
    shop.returns(task := shop.tool_task(), "Refunded")

    wrong, denied, refunded = model.finishes()
    assert ("amount" in wrong, "denied by a person" in denied, refunded) == (True, True, "Refunded")
    assert (task["input"], len(api.get("/asks"))) == ({"amount": 2}, 2)


def test_policy_is_checked_again_for_a_call_whose_turn_has_come_and_for_one_that_was_lost(api, model, shop):
    api.send(api.agent())
    model.calls(call("refund"), call("mail"), call("look"))
    refund, _ = shop.tool_task(), shop.tool_task()
    api.put("/policy", rules=[rule("deny", "mail"), rule("deny", "look")])
    shop.returns(refund, "Refunded")
    shop.close()

    _, mail, look = model.finishes()
    assert ("denied by policy" in mail, "denied by policy" in look, "may have run" in look) == (True, True, True)


def test_a_background_childs_approval_shows_on_its_parent_and_is_never_taken_for_a_result(api, family, shop):
    family.start({"policy": {"rules": [rule("ask")]}}).does("Lead", background())
    family.does("Your part", call("refund"))
    (ask,) = api.open_asks()
    family.does("Lead", call("status", child_id=family.id()), call("wait_agents", child_ids=[family.id()], timeout=0))
    status, waited = results(family.does("Lead", says="I'll wait."))

    assert (status["status"], "output" in status, waited["running"]) == ("waiting", False, 1)
    assert waited["children"] == [status]
    assert (family.state, api.run(family.root)["waiting_for"]["ask_id"]) == ("deferred", ask["id"])
    assert (ask["run_id"], ask["root_run_id"]) == (family.child()["id"], family.root)
