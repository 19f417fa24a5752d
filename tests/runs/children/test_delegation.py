"""Launching other agents, and the policy that restricts it."""

import dataclasses
import json

import pytest

from tests.support.worker import call, tool


def launch(agent_name, message="Your part", **more):
    return call("launch_agent", agent_name=agent_name, message=message, **more)


def rules(**subagents):
    return {"subagents": subagents}


def offered(task):
    return {tool["name"]: tool["description"] for tool in task["tools"]}


def test_two_launches_of_one_agent_run_side_by_side_and_keep_separate_results(api, model):
    api.agent("researcher")
    root = api.send(api.agent("lead"), metadata={"customer": 7})
    model.calls(launch("researcher", "North", name="north"), launch("researcher", "South"))
    tasks = model.requests(2)
    assert api.run(root)["state"] == "awaiting_children"
    model.say(tasks["South"], "Warm")
    model.say(tasks["North"], "Cold")

    north, south = map(json.loads, model.finishes())
    _, first, second = api.get(f"/runs/{root}/tree")
    report = {"child_id": first["conversation_id"], "run_id": first["id"], "name": "north", "status": "completed"}
    assert north == {**report, "output": "Cold"}
    assert (south["output"], south["name"]) == ("Warm", "researcher")
    assert (second["parent_run_id"], second["root_run_id"], second["depth"]) == (root, root, 1)
    assert second["metadata"] == {"customer": 7}
    assert [event["child_run_id"] for event in api.events(root, "subagent_launched")] == [first["id"], second["id"]]
    assert [run["id"] for run in api.get("/runs", root=True)] == [root]


def test_a_grandchilds_question_shows_on_every_ancestor_and_any_of_them_takes_the_reply(api, model):
    agent = api.agent()
    root = api.send(agent, conversation_key="k")
    model.calls(launch("helper"))
    model.calls(launch("helper"))
    for answer in (
        lambda: api.post(f"/runs/{api.get(f'/runs/{root}/tree')[1]['id']}/reply", answer="Yes"),
        lambda: api.send(agent, "Yes", conversation_key="k"),
    ):
        model.calls(call("ask_human", question="May I?"))
        tree = api.get(f"/runs/{root}/tree")
        assert [(run["state"], run["status"]) for run in tree] == [("deferred", "waiting")] * 2 + [("waiting",) * 2]
        assert {run["waiting_for"]["run_id"] for run in tree} == {tree[2]["id"]}
        answer()
        assert api.run(root)["state"] == "awaiting_children"
    for _ in range(3):
        model.finishes()
    assert api.run(root)["state"] == "completed"


def test_a_parent_is_not_parked_while_one_child_can_still_move(api, model):
    root = api.send(agent := api.agent(), conversation_key="k")
    model.calls(launch("helper", "Ask"), launch("helper", "Work"))
    tasks = model.requests(2)
    model.say(tasks["Ask"], "", call("ask_human", question="Well?"))
    run = api.run(root)
    assert (run["state"], run["waiting_for"]["question"]) == ("awaiting_children", "Well?")
    api.post(f"/agents/{agent}/messages", 409, content="Is this an answer?", conversation_key="k")
    model.say(tasks["Work"], "Done.")
    assert api.run(root)["state"] == "deferred"


def test_a_childs_failure_is_a_tool_error_for_its_parent(api, model):
    root = api.send(api.agent())
    model.calls(launch("helper"))
    model.fail(model.request(), "No such model", error_type="http", http_status=404)
    task = model.request()
    result = task["messages"][-1]
    assert result["is_error"]
    assert {"status": "failed", "error": "No such model"}.items() <= json.loads(result["content"]).items()
    model.say(task, "I did it myself.")
    assert api.run(root)["state"] == "completed"


def test_an_allowlist_limits_what_is_named_listed_and_launched(api, model):
    api.agent("friend", description="Helps")
    api.agent("stranger")
    run_id = api.send(api.agent("lead", policy=rules(mode="allowlist", allowed_agents=["friend"])))
    task = model.calls(call("list_agents"), launch("stranger"), launch("nobody"))
    assert offered(task)["launch_agent"].endswith("\n- friend: Helps")

    listed, stranger, nobody = model.finishes()
    assert json.loads(listed) == [{"name": "friend", "description": "Helps"}]
    assert "not_allowlisted" in stranger
    assert nobody == stranger.replace("stranger", "nobody")
    denial = api.events(run_id, "subagent_launch_denied")[0]
    assert (denial["target_agent_name"], denial["reason"]) == ("stranger", "not_allowlisted")
    actions = [entry["action"] for entry in api.get("/audit", actor="agent:lead")]
    assert actions == ["subagent.launch_denied", "subagent.launch_denied", "subagent.list_allowed"]


def test_a_rename_moves_no_permission(api, model):
    friend = api.agent("friend")
    lead = api.agent("lead", policy=rules(mode="allowlist", allowed_agents=["friend"]))
    api.put(f"/agents/{friend}", name="pal")
    api.agent("friend")
    run_id = api.send(lead)
    model.calls(launch("friend"), launch("pal"))
    assert model.request()["agent_id"] == friend
    assert [event["target_agent_name"] for event in api.events(run_id, "subagent_launch_denied")] == ["friend"]
    assert api.get("/audit", action="subagent.launch_allowed")[0]["target"] == f"agent:{friend}"


@pytest.mark.parametrize(
    ("policy", "attempt", "event", "reason"),
    [
        (rules(mode="disabled"), launch("lead"), "subagent_launch_denied", "disabled"),
        (rules(mode="disabled"), call("list_agents"), "subagent_list_denied", "disabled"),
        (rules(allow_list_agents=False), call("list_agents"), "subagent_list_denied", "list_agents_disabled"),
        (rules(max_depth=0), launch("lead"), "subagent_launch_denied", "max_depth"),
    ],
)
def test_what_is_always_denied_is_not_offered_and_is_denied_if_called(api, model, policy, attempt, event, reason):
    run_id = api.send(api.agent("lead", policy=policy))
    task = model.calls(attempt)
    assert attempt["name"] not in offered(task)
    assert api.events(run_id, "llm_request")[0]["tools"] == list(offered(task))
    assert reason in model.finishes()[0]
    assert (
        api.events(run_id, event)[0]["reason"]
        == api.get("/audit", actor="agent:lead")[0]["details"]["reason"]
        == reason
    )


def test_with_listing_off_no_description_or_error_names_the_agents(api, model):
    api.agent("secret-agent")
    api.send(api.agent("lead", policy=rules(allow_list_agents=False)))
    assert "secret-agent" not in json.dumps(model.calls(launch("secret-agnet")))
    assert model.finishes() == ["Error: there is no agent named 'secret-agnet'."]


def test_a_policy_change_binds_a_live_run_at_once(api, model):
    agent = api.agent()
    api.send(agent)
    task = model.request()
    api.put(f"/agents/{agent}", policy=rules(mode="disabled"))
    model.say(task, "", launch("helper"))
    assert "disabled" in model.finishes()[0]


def test_agents_that_launch_each_other_for_ever_stop_at_the_smallest_depth_above_them(api, model):
    api.agent("b", policy=rules(max_depth=10))
    api.agent("a", policy=rules(max_depth=10))
    root = api.send(api.agent("root", policy=rules(max_depth=2)))
    for name in "aba":
        model.calls(launch(name))
    assert "max_depth" in model.finishes()[0]
    model.finishes()
    model.finishes()
    assert [(run["depth"], run["state"]) for run in api.get(f"/runs/{root}/tree")] == [
        (n, "completed") for n in range(3)
    ]


def test_under_child_humans_never_nothing_below_can_ask_a_person(api, model):
    api.agent("child")
    api.send(api.agent("lead", policy=rules(child_humans="never")))
    assert "ask_human" in offered(model.calls(launch("child")))
    model.calls(launch("child"))
    assert "ask_human" not in offered(model.calls(call("ask_human", question="Anyone?")))
    assert "parent" in model.finishes()[0]
    assert api.get("/asks") == []


def test_launching_an_agent_without_a_model_is_a_tool_error(api, model):
    api.agent("bare", model=None)
    root = api.send(api.agent())
    model.calls(launch("bare"))
    assert "has no model" in model.finishes()[0]
    assert len(api.get(f"/runs/{root}/tree")) == 1


def test_a_tree_holds_only_so_many_live_runs(api, model, settings):
    settings.LIMITS = dataclasses.replace(settings.LIMITS, live_runs_per_tree=3)
    api.send(api.agent())
    model.calls(*[launch("helper")] * 3)
    model.finishes()
    model.finishes()
    task = model.calls(launch("helper"))
    assert "HANDRAIL_MAX_LIVE_RUNS_PER_TREE=3" in task["messages"][-1]["content"]
    assert model.request()["step"] == 1


def test_a_launch_seeds_the_child_and_its_name_is_only_a_label(api, model):
    api.agent("researcher", system_prompt="Research.")
    root = api.send(api.agent("lead"))
    context = {"messages": [{"role": "user", "content": "Earlier"}], "data": {"order": 5}}
    model.calls(call("list_agents"), launch("researcher", name="lead", context=context), launch("lead", name="é\n"))
    model.say(task := model.request(), "Found it.")

    assert (task["agent"], task["system_prompt"]) == ("researcher", "Research.")
    assert all(part in task["messages"][0]["content"] for part in ("user: Earlier", '{"order":5}', "Your part"))
    assert model.finishes()[2].startswith("Error: launch_agent did not run: name")
    assert [each for each in api.events(root) if "allowed" in each] == [
        "subagent_list_allowed",
        "subagent_launch_allowed",
    ]


def test_under_child_humans_never_neither_a_lost_call_nor_a_limit_raises_an_ask(api, model, connect):
    shop = connect(tools=[tool("pay", side_effect=True)])
    api.agent("child", policy={"limits": {"max_requests": 2, "on_limit": "ask"}})
    api.send(api.agent("lead", policy=rules(child_humans="never")))
    model.calls(launch("child"))
    model.calls(call("pay"))
    shop.tool_task()
    shop.close()

    assert "Ask the agent that launched you" in model.calls(call("list_agents"))["messages"][-1]["content"]
    assert "usage limit exceeded" in model.finishes()[0]
    assert api.get("/asks") == []


def test_a_parent_that_lacks_a_tool_can_delegate_it_but_one_that_denies_it_cannot(api, model, connect):
    shop = connect(tools=[tool("pay"), tool("wipe")])
    api.agent("child")
    api.send(api.agent("lead", tools=["launch_agent"], policy={"rules": [{"tool": "wipe", "verdict": "deny"}]}))

    assert offered(model.calls(launch("child"))).keys() == {"launch_agent"}
    assert offered(model.calls(call("wipe"), call("pay"))).keys() & {"pay", "wipe"} == {"pay"}
    assert (shop.tool_task()["tool_name"], shop.unread()) == ("pay", [])
