"""Children that run in the background, and the reports that their parent reads."""

import json

import pytest

from handrail_server.runs.models import Event
from tests.runs.family import background, fed, launch, offered, results
from tests.support.waiting import until
from tests.support.worker import call, tool

PART = "Your part"


def test_a_background_launch_returns_at_once_and_the_run_stays_open_for_the_report(family):
    assert "wait_agents" not in offered(family.start().does("Lead", background(name="scout")))
    task = family.does("Lead", says="I'll wait.")
    assert (results(task)[0]["status"], "wait_agents" in offered(task)) == ("running", True)
    assert family.state == "awaiting_children"
    family.does(PART, says="Found it.")
    (report,) = fed(family.does("Lead", says="All done."))
    assert (report["name"], report["output"], family.state) == ("scout", "Found it.", "completed")


def test_a_run_saves_its_last_step_until_all_of_its_children_have_reported(family):
    family.start(max_steps=3).does("Lead", background("A"), background("B"))
    family.does("Lead", says="I'll wait.")
    for name in "AB":
        family.does(name, says=name)
    assert [report["output"] for report in fed(family.does("Lead", says="Done."))] == ["A", "B"]


def test_neither_reports_during_a_step_nor_a_childs_chatter_use_up_the_last_step(family):
    family.start(max_steps=3).does("Lead", background("A"), background("B"))
    thinking = family.next("Lead")
    family.does("A", says="A")
    family.model.say(thinking, "I'll wait.")
    family.does("B", call("send", to="parent", message="Progress"), call("ask_parent", question="Which?"))
    assert results(family.does("B", says="B"))[1] == "no answer; use your judgement"
    family.does("Lead", says="Done.")
    assert family.state == "completed"


def test_a_child_that_this_turn_cancels_takes_no_message_and_an_earlier_result_stays_whole(family):
    family.start().does("Lead", launch())
    family.does(PART, says="First.")
    id, first = family.id(), family.child()["id"]
    family.does("Lead", call("launch_agent", message="More", child_id=id, mode="background"))
    family.does(PART, call("wait", seconds=999))
    statuses = [call("status", child_id=id, run_id=run_id) for run_id in (first, family.root)]
    family.does("Lead", call("cancel_agent", child_id=id, force=True), call("send", to=id, message="No"), *statuses)
    _, sent, earlier, foreign = results(family.next("Lead"))
    assert ("being cancelled" in sent, earlier["output"], "had no run" in foreign) == (True, "First.", True)


def test_no_spelling_and_no_message_gets_around_a_rule_on_launches(family):
    only_once = {
        "tool": "launch_agent",
        "verdict": "deny",
        "after_calls": 1,
        "when": [{"arg": "agent_name", "op": "==", "value": "child"}],
    }
    family.start(policy={"rules": [only_once]}).does("Lead", launch(name="label"))
    family.does(PART, says="Done.")
    id = family.id()
    ways = [
        launch(agent_name="child "),
        launch(agent_name="label", child_id=id),
        call("launch_agent", message="Go", child_id=id),
    ]
    family.does("Lead", *ways, call("send", to=id, message="Go"))
    assert all(result.startswith("Error") for result in results(family.next("Lead")))
    assert len(family.api.get(f"/runs/{family.root}/tree")) == 2


def test_with_at_turn_end_cancel_no_child_outlives_its_parent(family):
    family.start(children={"at_turn_end": "cancel"}).does("Lead", background())
    family.does(PART, call("ask_human", question="Well?"))
    family.does("Lead", says="Never mind.")
    assert (family.state, family.child()["state"], family.api.get("/asks", status="open")) == (
        "completed",
        "cancelled",
        [],
    )


@pytest.mark.parametrize(
    ("preferred", "complexity", "mode"),
    [
        (None, "simple", "sync"),
        (None, None, "background"),
        ("sync", "complex", "sync"),
        ("background", "simple", "background"),
    ],
)
def test_auto_takes_the_childs_preference_then_the_complexity(family, preferred, complexity, mode):
    family.start({"as_child": {"preferred_mode": preferred}}).does("Lead", launch(mode="auto", complexity=complexity))
    assert family.api.events(family.root, "subagent_launched")[0]["mode"] == mode


def test_priority_orders_the_tasks_of_a_child(api, connect):
    model = connect(capabilities=["llm"], concurrency=1)
    api.send(api.agent("child"))
    model.calls(*(launch(priority, priority=priority) for priority in ("low", "normal", "critical", "high")))
    order = [model.calls(call("wait", seconds=999))["messages"][0]["content"] for _ in range(4)]
    assert order == ["critical", "high", "normal", "low"]


def test_wait_agents_counts_ids_apart_cuts_long_results_and_delivers_each_report_once(family):
    family.start(children={"max_result_chars": 5}).does("Lead", background("A"), background("B"))
    a, b = family.id("A"), family.id("B")
    family.does("Lead", call("wait_agents", child_ids=[a, b, 0], mode="any"))
    assert family.state == "awaiting_children"
    family.does("A", says="A long result")

    task = family.does("Lead", call("status", child_id=a), call("status"), call("wait_agents", child_ids=[a, b]))
    (waited,) = results(task)
    assert (waited["finished"], waited["running"], waited["unknown"]) == (1, 1, 1)
    assert waited["children"][0]["output"].startswith(
        f"A lon\n[Cut here. The stored result is whole, with 13 characters, and status(child_id={a}"
    )
    family.does("B", says="B")

    whole, live, waited = results(task := family.does("Lead", says="Done."))
    assert (whole["output"], [child["child_id"] for child in live]) == ("A long result", [b])
    assert [child.get("output") for child in waited["children"]] == [None, "B"]
    assert (task["messages"][-1]["role"], family.state) == ("tool", "completed")


def test_a_wait_that_runs_out_cancels_nothing(family, pass_time):
    family.start().does("Lead", background())
    family.does("Lead", call("wait_agents", child_ids=[family.id()], timeout=60))
    pass_time(60)
    assert (results(family.next("Lead"))[0]["running"], family.child()["state"]) == (1, "running")


def test_status_says_what_a_child_retries_and_why_it_was_cancelled(family):
    family.start({"retry": {"initial_delay": 30, "jitter": False}}).does("Lead", background())
    family.model.fail(family.next(PART), "Overloaded", http_status=529)
    family.does("Lead", call("status", child_id=family.id()), call("cancel_agent", child_id=family.id()))
    retrying, _ = results(
        family.does("Lead", call("status", child_id=family.id()), call("cancel_agent", child_id=family.id()))
    )
    assert (retrying["status"], retrying["error"], retrying["retry_count"]) == ("retrying", "Overloaded", 1)
    task = family.next("Lead")
    cancelled, again = results(task)
    assert (cancelled["error"], again["status"]) == ("Cancelled by its parent, lead.", "cancelled")
    assert ("tokens" not in str(task["messages"]), fed(task)[0]["status"]) == (True, "cancelled")


def test_a_forced_cancel_gives_the_childs_tasks_the_parents_grace(family, connect, caplog):
    shop = connect(tools=[tool("pay")])
    family.start(children={"cancel_grace_seconds": 0}).does("Lead", background())
    family.does(PART, call("pay"))
    stuck = shop.tool_task()
    family.does("Lead", call("cancel_agent", child_id=family.id(), force=True))
    assert family.child()["state"] == "cancelled"
    until(lambda: stuck["task_id"] in caplog.text, 4)


def test_on_failure_stands_in_for_the_error(family):
    family.start({"as_child": {"on_failure": "Use the cache."}}, children={"contain_errors": False}).does(
        "Lead", launch()
    )
    family.model.fail(family.next(PART), "Broken")
    assert family.next("Lead")["messages"][-1] == {
        "role": "tool",
        "tool_call_id": "c00000001",
        "name": "launch_agent",
        "content": "Use the cache.",
    }


def test_without_containment_a_childs_failure_fails_its_parent_and_ends_its_siblings(family):
    family.start(children={"contain_errors": False}).does("Lead", launch("A"), launch("B"))
    family.model.fail(family.next("A"), "Broken")
    run = family.api.run(family.root)
    assert (run["failure_metadata"]["reason"], "Broken" in run["error"]) == ("child_failed", True)
    assert family.child("B")["state"] == "cancelled"


def test_a_report_unread_at_a_failure_goes_to_the_next_run(family):
    family.start().does("Lead", background())
    task = family.next("Lead")
    family.does(PART, says="Found it.")
    family.model.fail(task, "Broken")
    family.api.send(family.agent, "Again", conversation_key="k")
    assert fed(family.next("Lead"))[0]["output"] == "Found it."


@pytest.mark.parametrize(
    "attempt",
    [
        lambda id: launch(child_id=id),
        lambda id: call("status", child_id=id),
        lambda id: call("wait_agents", child_ids=[id]),
        lambda id: call("send", to=id, message="Hi"),
        lambda id: call("answer_agent", child_id=id, answer="Yes"),
        lambda id: call("cancel_agent", child_id=id, force=True),
    ],
)
def test_a_live_child_that_is_not_ones_own_reads_exactly_like_an_unknown_id(family, attempt):
    family.start().api.send(family.agent, "Rival")
    family.does("Rival", background("Theirs"))
    family.does("Theirs", call("ask_parent", question="Which?"))
    family.does("Lead", background())
    family.does(PART, launch("Grandchild"))
    ids = [family.id("Theirs"), family.id("Grandchild"), family.id("Lead"), 10**17, 10**30]
    before = family.api.get("/runs", root=False)
    family.does("Lead", *map(attempt, ids))
    answers = [message["content"] for message in family.next("Lead")["messages"][-5:]]
    assert len({answer.replace(str(id), "ID") for answer, id in zip(answers, ids, strict=True)}) == 1
    assert family.api.get("/runs", root=False) == before


def test_status_and_the_tree_need_no_events(api, family):
    family.start().does("Lead", launch())
    family.does(PART, says="Found it.")
    tree, events = api.get(f"/runs/{family.root}/tree"), Event.objects.filter(run_id=family.child()["id"])
    kept = list(events)
    events.delete()

    assert api.get(f"/runs/{family.root}/tree") == tree
    family.does("Lead", call("status", child_id=family.id()))
    assert results(family.next("Lead"))[0]["output"] == "Found it."
    Event.objects.bulk_create(kept)


def test_a_child_streams_its_own_text_under_its_own_id_and_cursor(api, family):
    family.start().does("Lead", launch())
    task, run_id = family.next(PART), family.child()["id"]

    with api.http.stream("GET", f"/runs/{run_id}/stream", params={"after": 1}) as stream:
        data = (json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line.startswith("data: "))
        assert next(data) == api.get(f"/runs/{run_id}/events")[1]
        delta = {"task_id": task["task_id"], "offset": 0, "text": "Found"}
        family.model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))
        assert {"run_id": run_id, "text": "Found"}.items() <= next(data).items()
        family.model.say(task, "Found it.")
        assert [event["sequence"] for event in data if "sequence" in event] == [3, 4]
