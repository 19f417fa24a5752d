"""A reply that the provider cut off is never treated as complete."""

import pytest

from tests.runs.family import launch, results
from tests.support.worker import call, tool


def cut(model, task, text, *calls):
    model.say(task, text, *calls, finish_reason="length")


def test_an_answer_that_reached_max_tokens_is_continued_and_joined(api, model):
    run_id = api.send(api.agent(output_schema={"type": "object", "required": ["total"]}))
    cut(model, model.request(), '{"to')
    cut(model, task := model.request(), 'tal": 1')
    assert "Continue from exactly where it stopped" in task["messages"][-1]["content"]
    model.finishes("20}")
    assert api.reaches(run_id, "completed")["output"] == '{"total":120}'
    assert api.events(run_id, "reply_cut") == [{"continuation": 1}, {"continuation": 2}]


@pytest.mark.parametrize(("first_closes", "output"), [(False, "o three"), (True, "One two three")])
def test_a_piece_that_was_still_thinking_is_no_part_of_the_answer(api, model, first_closes, output):
    run_id = api.send(api.agent())
    model.say(model.request(), "One tw", finish_reason="length", closes_thinking=first_closes)
    model.say(model.request(), "o three", closes_thinking=True)
    assert api.reaches(run_id, "completed")["output"] == output


def test_a_call_that_its_worker_had_to_alter_does_not_run(api, model, connect):
    shop = connect(tools=[tool("pay")])
    api.send(api.agent())
    model.calls(call("pay", to="[redacted]") | {"fault": "its arguments hold a key."})
    assert (model.finishes(), shop.unread()) == (["Error: pay did not run: its arguments hold a key."], [])


def test_a_parent_reads_its_childs_whole_answer(family, model):
    family.start().does("Lead", launch())
    cut(model, family.next("Your part"), "Do not ")
    family.does("Your part", says="pay.")
    assert results(family.next("Lead"))[0]["output"] == "Do not pay."


@pytest.mark.parametrize(("definition", "replies"), [({}, 4), ({"max_steps": 2}, 2)])
def test_an_answer_that_is_cut_again_and_again_fails_and_names_max_tokens(api, model, definition, replies):
    run_id = api.send(api.agent(model_settings={"max_tokens": 50}, **definition))
    for _ in range(replies):
        cut(model, model.request(), "And then")
    run = api.reaches(run_id, "failed")
    assert ("cut off at max_tokens=50" in run["error"], run["output"], run["requests"]) == (True, None, replies)


@pytest.mark.parametrize("cut_again", [False, True])
def test_a_retry_in_the_middle_of_an_answer_keeps_its_beginning(api, model, cut_again):
    run_id = api.send(api.agent(max_steps=2))
    cut(model, model.request(), "Do not ")
    if cut_again:
        cut(model, model.request(), "p")
    else:
        model.fail(model.request(), "No", error_type="refused")
    api.reaches(run_id, "failed")

    retry = api.post(f"/runs/{run_id}/retry")["run_id"]
    model.finishes("pay.")
    assert api.reaches(retry, "completed")["output"] == "Do not pay."


def test_a_continuation_that_turns_to_a_tool_starts_the_answer_anew(api, model):
    run_id = api.send(api.agent())
    cut(model, model.request(), "Let me see")
    model.calls(call("list_agents"))
    model.finishes("There is one.")
    assert api.reaches(run_id, "completed")["output"] == "There is one."


def test_thinking_that_used_up_the_allowance_is_billed_once(api, model):
    run_id = api.send(api.agent())
    cut(model, model.request(), "")
    run = api.reaches(run_id, "failed")
    assert ("max_tokens" in run["error"], run["requests"]) == (True, 1)


def test_the_call_that_was_being_written_does_not_run_though_it_looks_whole(api, model, connect):
    shop = connect(tools=[tool("pay")])
    api.send(api.agent())
    cut(model, model.request(), "", call("pay", amount=500), call("pay", amount=1))
    shop.returns(task := shop.tool_task(), "Paid")
    paid, unfinished = model.finishes()
    assert (task["input"], paid, shop.unread()) == ({"amount": 500}, "Paid", [])
    assert "did not run: you ran out of tokens" in unfinished


@pytest.mark.parametrize("reason", ["content_filter", "refusal", "RECITATION"])
def test_nothing_runs_of_a_reply_that_a_workers_provider_stopped(api, model, connect, reason):
    shop = connect(tools=[tool("pay")])
    run_id = api.send(api.agent())
    model.say(model.request(), "I will", call("pay"), finish_reason=reason)
    run = api.reaches(run_id, "failed")
    assert (reason in run["error"], run["output_tokens"], shop.unread()) == (True, 5, [])


def test_a_summary_that_was_cut_off_says_so(api, model):
    agent = api.agent(compaction={})
    api.send(agent, "Long " * 2000, conversation_key="k")
    model.finishes()
    api.send(agent, conversation_key="k")
    model.fail(model.request(), "Too long", error_type="overflow")
    cut(model, model.request(), "We paid the")
    assert model.request()["messages"][0]["content"].endswith(
        "We paid the\n[The summary was cut off here, so it may leave out work that was done.]"
    )
