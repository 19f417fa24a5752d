"""Run summaries: their timeline, their signals and their size."""

import json

from django.db import connection, transaction
from msgspec.structs import replace

from handrail.wire import AssistantMessage, ToolCall, ToolMessage, Usage
from handrail_server.runs import bulk, event_log
from handrail_server.runs.engine.core import events
from handrail_server.runs.engine.core.state import Place
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries.status import RunStatus
from handrail_server.runs.summary.build import summarise
from tests.runs.family import launch
from tests.support.worker import call, tool


def summary(api, run_id):
    return api.get(f"/runs/{run_id}/summary")


def kinds(api, run_id):
    return [signal["kind"] for signal in summary(api, run_id)["signals"]]


def event_at(api, run_id, sequence):
    return api.get(f"/runs/{run_id}/events", after=sequence - 1, limit=1)[0]


def test_a_healthy_run_has_no_signals(api, api_as, outsider, model, connect):
    agent = api.agent(max_steps=9)
    chat = api.send(agent)
    model.finishes("Hello to you")
    assert summary(api, chat)["headline"] == "Completed after 1 step, with no tool calls."
    assert kinds(api, chat) == []

    worker = connect(tools=[tool("look")])
    run_id = api.send(agent)
    model.calls(call("look", at="sky"), call("look", at="grass"))
    tasks = {task["input"]["at"]: task for task in (worker.tool_task(), worker.tool_task())}
    worker.returns(tasks["grass"], "green " * 100)
    live = summary(api, run_id)
    assert [entry["class"] for entry in live["timeline"]] == ["pending", "ok"]
    assert (live["verdict"], live["tools_used"]) == ("running", {"look": {"calls": 2, "errors": 0, "pending": 1}})
    worker.returns(tasks["sky"], "blue")
    model.finishes()

    ended = summary(api, run_id)
    sky, grass = ended["timeline"]
    assert sky == {"step": 1, "class": "ok", "count": 1, "seq": [4, 7], "call": 'look {"at":"sky"}', "result": "blue"}
    assert grass["result"] == ("green " * 20)[:119] + "…"
    assert (ended["verdict"], ended["reason"], ended["signals"]) == ("completed", None, [])
    assert ended["agent"] == {"id": agent, "name": "helper", "model": "by-hand", "max_steps": 9}
    counted = {name: count for name, count in ended["counters"].items() if count and name != "duration_ms"}
    assert counted == {"steps": 2, "llm_calls": 2, "tool_calls": 2, "input_tokens": 20, "output_tokens": 10}
    assert ended["drill"]["first_failure"] is None
    assert event_at(api, run_id, ended["drill"]["terminal"])["event_type"] == "run_completed"
    api_as(outsider).get(f"/runs/{run_id}/summary", 404)


def test_a_loop_folds_into_one_entry_and_runs_out_of_steps(api, model, connect):
    worker = connect(tools=[tool("look")])
    run_id = api.send(api.agent(max_steps=5))
    for step in range(5):
        assert kinds(api, run_id) == []
        model.calls(call("look", at="sky", far=True) if step % 2 else call("look", far=True, at="sky"))
        worker.returns(worker.tool_task(), f"cloud {step}")
    found = summary(api, run_id)
    assert [signal["kind"] for signal in found["signals"]] == ["loop", "max_steps"]
    assert [(entry["count"], entry["result"]) for entry in found["timeline"]] == [(5, "cloud 4")]
    assert "It called look with the same arguments at least 5 times" in found["headline"]
    assert "max_steps=5" in found["reason"]


def test_tools_that_are_unknown_ignored_or_failing_each_give_their_signal(api, model, connect):
    worker = connect(tools=[tool("look"), tool("erase")])
    agent = api.agent(
        policy={"rules": [{"tool": "erase", "verdict": "deny", "when": [{"arg": "all", "op": "==", "value": 1}]}]}
    )
    unknown = api.send(agent)
    model.calls(call("lokk"))
    model.finishes()
    ignored = api.send(agent)
    model.finishes()
    denied = api.send(agent)
    model.calls(call("erase", all=1))
    model.finishes()
    failing = api.send(agent)
    for place in ("sky", "sea"):
        model.calls(call("look", at=place))
        worker.fail(worker.tool_task(), "too dark")
    model.finishes()
    runs = [unknown, ignored, denied, failing]
    assert [kinds(api, run_id) for run_id in runs] == [["unknown_tool"], ["no_tool_use"], [], ["tool_failing"]]
    found = summary(api, failing)
    assert found["signals"][0]["detail"] == "look failed in 2 of 2 calls."
    assert found["signals"][0]["seq"] == found["drill"]["first_failure"]
    assert event_at(api, failing, found["drill"]["first_failure"])["payload"]["content"] == "Error: too dark"


def test_a_question_is_a_signal_until_it_is_answered_and_for_good_if_it_expires(api, model, pass_time):
    run_id = api.send(api.agent())
    model.calls(call("ask_human", question="Which colour?"))
    assert (kinds(api, run_id), summary(api, run_id)["reason"]) == (["parked_unanswered"], "Which colour?")
    api.post(f"/runs/{run_id}/reply", answer="Blue")
    assert kinds(api, run_id) == []
    model.calls(call("ask_human", question="Which shade?", timeout_seconds=60))
    pass_time(61)
    model.finishes()
    assert kinds(api, run_id) == ["parked_unanswered"]


def test_three_retries_of_one_call_are_a_storm(api, model):
    run_id = api.send(api.agent(retry={"initial_delay": 0.001, "jitter": False}))
    for _ in range(3):
        assert kinds(api, run_id) == []
        model.fail(model.request(), "Overloaded", error_type="http", http_status=503)
    model.finishes()
    found = summary(api, run_id)
    assert kinds(api, run_id) == ["retry_storm"]
    assert [(each["call"], each["count"], each["result"]) for each in found["timeline"]] == [
        ("(model call)", 3, "Overloaded")
    ]


def test_a_call_that_is_overdue_or_cut_off_is_unreturned_and_no_fault_of_its_tool(api, model, connect, pass_time):
    worker = connect(tools=[tool("look")])
    run_id = api.send(api.agent())
    model.calls(call("look"))
    worker.tool_task()
    assert kinds(api, run_id) == []
    pass_time(301)
    assert kinds(api, run_id) == ["unreturned_call"]
    api.post(f"/runs/{run_id}/cancel", force=True)
    (signal,) = summary(api, run_id)["signals"]
    assert signal["detail"] == "A call to look never returned, and may have run."


def test_a_call_that_was_lost_with_its_worker_is_unreturned_until_someone_gives_its_result(api, model, connect):
    worker = connect(tools=[tool("refund", side_effect=True)])
    run_id = api.send(api.agent())
    model.calls(call("refund"))
    worker.tool_task()
    worker.close()
    (ask,) = api.open_asks()
    assert kinds(api, run_id) == ["unreturned_call", "parked_unanswered"]
    api.post(f"/asks/{ask['id']}/answer", answer="It went through")
    assert kinds(api, run_id) == []


def test_children_are_rolled_up_at_any_depth(api, family):
    family.start(child={"retry": {"max_retries": 0}})
    family.does("Lead", launch("Middle"), launch("Sibling"))
    family.does("Middle", launch("Leaf"))
    family.does("Sibling", says="Done")
    family.model.fail(family.next("Leaf"), "Bad key", error_type="http", http_status=401)
    middle, leaf = family.child("Middle")["id"], family.child("Leaf")["id"]
    below = summary(api, family.root)["children"]
    assert below["states"] == {"completed": 1, "failed": 1, "running": 1}
    assert (below["runs"], below["failed_run_ids"], below["input_tokens"]) == (3, [leaf], 20)
    assert (below["cost_usd"], below["unpriced_calls"] >= 2) == (None, True)
    assert summary(api, family.root)["cost_usd"] is api.run(family.root)["cost_usd"] is None
    assert summary(api, middle)["children"]["states"] == {"failed": 1}


def add_steps(run, steps, text):
    """Writes events straight to the table, since 2,000 real steps would take too long."""
    request = event_log.from_row(Event.objects.get(run_id=run.id, type="llm_request", sequence=2))
    added = []
    for step in steps:
        call_id, name = f"c{step:08}", f"tool_{step % 700}_".ljust(64, "x")
        reply = AssistantMessage(text, (ToolCall(call_id, name, {"text": text}),))
        added += [
            replace(request, step=step, turn=step),
            events.LlmResponse(step, reply, Place(step, 0), "tool_call", Usage(10, 5), 100, "mock:mock"),
            events.ToolCall(call_id, name, step, digest=str(step), offered=step % 9 > 0),
            events.ToolResult(ToolMessage(call_id, name, text, is_error=True), Place(step, 1)),
        ]
    at = bulk.timestamp(0)
    rows = [
        event_log.to_row(each, run.conversation_id, run.id, run.last_sequence + n, at)
        for n, each in enumerate(added, 1)
    ]
    with transaction.atomic():
        bulk.insert(Event, rows)
    Run.objects.filter(id=run.id).update(step=steps[-1], last_sequence=run.last_sequence + len(rows))
    run.refresh_from_db()


def rows_read(run):
    """Everything that the database returns while the run is summarised."""
    rows = []

    def read_too(execute, sql, values, many, context):
        execute(sql, values, many, context)
        rows.extend(context["cursor"].fetchall())
        return execute(sql, values, many, context)

    with connection.execute_wrapper(read_too):
        summarise(run, RunStatus("failed", "failed"))
    return rows


def test_a_run_of_2000_steps_is_summarised_in_10_kb_without_its_payloads(api, model):
    text = '🦆"\x01' * 60 + "x" * 500 + "END"
    agent = api.agent("🦆" * 100)
    run_id = api.send(agent)
    model.fail(model.request(), "🦆" * 4000, error_type="http", http_status=401)
    run = Run.objects.get(id=run_id)
    add_steps(run, range(2, 2000), text)
    assert not any("END" in str(row) for row in rows_read(run))
    add_steps(run, [2000], text)
    assert len(rows_read(run)) < 20

    reply = api.http.get(f"/runs/{run_id}/summary")
    found = json.loads(reply.content)["data"]
    assert len(reply.content) < 10_000
    assert [entry["class"] for entry in found["timeline"]] == ["error"] * 8 + ["elided"] + ["error"] * 8
    assert [entry["step"] for entry in found["timeline"]] == [*range(2, 11), *range(1993, 2001)]
    assert sum(entry["count"] for entry in found["timeline"]) == found["counters"]["tool_calls"] == 1999
    assert sum(use["calls"] for use in found["tools_used"].values()) == 1999
    assert found["timeline"][-1]["result"].startswith('🦆" 🦆"')
    api.delete(f"/agents/{agent}/conversations/{run.conversation.key}")  # Its made-up events would not verify.
