"""Forking and retrying runs."""

import pytest

from tests.runs.family import launch, offered, results
from tests.support.worker import call, tool


def said(task):
    return [message["content"] or message["tool_calls"][0]["name"] for message in task["messages"]]


@pytest.fixture
def tools(connect):
    return connect(tools=[tool("pay", side_effect=True)])


@pytest.fixture
def original(api, model, tools):
    """The second run of a conversation. It pays in step 1, and answers in step 2."""
    agent = api.agent(tools=["pay"])
    api.send(agent, "Hello", conversation_key="k")
    model.finishes("Hi.")
    run_id = api.send(agent, "Pay", conversation_key="k", metadata={"customer": 7})
    model.calls(call("pay"))
    tools.returns(tools.tool_task(), "Paid")
    model.finishes("It is paid.")
    api.send(agent, "Later", conversation_key="k")
    model.finishes()
    return api.reaches(run_id, "completed")


@pytest.mark.parametrize(
    ("step", "message", "history", "next_step"),
    [
        (0, None, ["Pay"], 1),
        (0, "In euros", ["Pay", "In euros"], 1),
        (1, None, ["Pay", "pay", "Paid"], 2),
        (2, None, ["Pay", "pay", "Paid"], 2),
        (2, "Thanks", ["Pay", "pay", "Paid", "It is paid.", "Thanks"], 3),
    ],
)
def test_a_fork_goes_on_from_the_history_through_a_step(api, model, tools, original, step, message, history, next_step):
    before = api.get(f"/runs/{original['id']}/events")
    fork_id = api.post(f"/runs/{original['id']}/fork", 202, step=step, message=message)["run_id"]
    model.say(task := model.request(), "Forked.")

    assert (said(task), task["step"]) == (["Hello", "Hi.", *history], next_step)
    fork = api.reaches(fork_id, "completed")
    assert (fork["forked_from_run_id"], fork["trigger_type"], fork["metadata"]) == (
        original["id"],
        "fork",
        {"customer": 7},
    )
    assert (fork["conversation_id"] != original["conversation_id"], fork["requests"]) == (True, 1)
    assert (api.run(original["id"]), api.get(f"/runs/{original['id']}/events")) == (original, before)
    assert tools.unread() == []


def test_a_forks_side_effects_go_through_policy_again_which_counts_the_inherited_calls(api, model, tools, original):
    api.put("/policy", rules=[{"tool": "pay", "verdict": "ask", "after_calls": 1}])
    api.post(f"/runs/{original['id']}/fork", step=1)
    model.calls(call("pay"))
    (ask,) = api.open_asks()
    assert (ask["tool"], tools.unread()) == ("pay", [])
    api.post(f"/asks/{ask['id']}/approve")
    tools.returns(tools.tool_task(), "Paid again")
    assert model.finishes() == ["Paid again"]


def test_a_fork_outlives_its_original_and_can_be_forked_in_turn(api, model, original):
    first = api.post(f"/runs/{original['id']}/fork", step=1)["run_id"]
    model.finishes("Once more.")
    api.delete(f"/agents/{original['agent_id']}/conversations/k")
    assert f"fork run {original['id']}" in api.post(f"/runs/{first}/fork", 422, step=0)["error"]["step"][0]
    api.post(f"/runs/{first}/fork", step=2, message="Again")
    assert said(model.request()) == ["Hello", "Hi.", "Pay", "pay", "Paid", "Once more.", "Again"]


def test_a_retry_goes_on_at_the_failed_step_with_the_agent_as_it_is_now(api, model, tools):
    run_id = api.send(agent := api.agent(max_steps=2), "Pay")
    model.calls(call("pay"))
    tools.returns(tools.tool_task(), "Paid")
    model.fail(model.request(), "Bad key", error_type="http", http_status=401)
    api.put(f"/agents/{agent}", system_prompt="Mended")

    key = {"Idempotency-Key": "once"}
    (retry_id,) = {api.post(f"/runs/{run_id}/retry", 202, headers=key)["run_id"] for _ in range(2)}
    task = model.calls(call("list_agents"))
    assert (said(task), task["step"], task["system_prompt"]) == (["Pay", "pay", "Paid"], 2, "Mended")
    model.finishes()
    assert api.reaches(retry_id, "completed")["step"] == 3, "a retry has max_steps of its own"
    assert (api.run(run_id)["state"], tools.unread()) == ("failed", [])
    assert [row["target"] for row in api.get("/audit") if row["action"] == "run.retry"] == [f"run:{run_id}"]


def test_a_fork_of_a_compacted_run_needs_no_new_summary(api, model):
    agent = api.agent(tools=["list_agents"], model_config={"context_policy": {"compact_at": 700, "keep": 2}})
    run_id = api.send(agent)
    for _ in range(2):
        model.say(model.request(), "Long. " * 200, call("list_agents"))
    model.say(model.request(), "A summary.")
    model.fail(failed := model.request(), "Bad", error_type="refused")
    api.post(f"/runs/{run_id}/retry")
    assert model.request()["messages"] == failed["messages"]


def test_only_roots_fork_and_a_fork_owns_no_earlier_child(api, family):
    family.start().does("Lead", launch())
    family.does("Your part", says="Done.")
    family.does("Lead", says="Done.")
    assert f"root is run {family.root}" in api.post(f"/runs/{family.child()['id']}/fork", 409, step=0)["error"]

    api.post(f"/runs/{family.root}/fork", step=1)
    assert "status" not in offered(family.does("Lead", launch("More", child_id=family.id())))
    assert results(family.next("Lead")) == [f"Error: you have no child with the id {family.id()}."]


def test_what_cannot_be_forked_says_why(api, model, tools):
    run_id = api.send(agent := api.agent(), conversation_key="k")
    queued = api.send(agent, conversation_key="k", if_busy="queue")
    model.calls(call("pay"))
    assert "is not over" in api.post(f"/runs/{run_id}/fork", 409, step=1)["error"]
    assert "never started" in api.post(f"/runs/{queued}/fork", 409, step=0)["error"]
    assert "is running" in api.post(f"/runs/{run_id}/retry", 409)["error"]
    assert api.post(f"/runs/{run_id}/fork", 422, step=2)["error"] == {"step": ["must be from 0 to 1."]}
    assert "message" in api.post(f"/runs/{run_id}/fork", 422, step=0, message=" ")["error"]

    api.post(f"/runs/{queued}/cancel")
    api.post(f"/runs/{run_id}/cancel", force=True)
    api.delete(f"/agents/{agent}")
    assert "was removed" in api.post(f"/runs/{run_id}/retry", 409)["error"]
    assert "was removed" in api.post(f"/runs/{run_id}/fork", 409, step=0)["error"]
    assert len(api.get("/runs")) == 2


def test_a_retry_of_a_run_that_ran_out_of_steps_still_hears_its_children(api, family):
    family.start(max_steps=4)
    for _ in range(4):
        family.does("Lead", call("list_agents"))
    api.post(f"/runs/{api.reaches(family.root, 'failed')['id']}/retry")
    family.does("Lead", launch(mode="background"))
    family.does("Lead", says="I will wait.")
    family.does("Your part", call("ask_parent", question="Which?"))
    assert "Which?" in family.next("Lead")["messages"][-1]["content"]
