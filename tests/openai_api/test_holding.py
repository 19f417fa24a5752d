"""A request that has to wait: for a person, a pause or the budget. And the equal request that takes up its reply."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from handrail_server.dashboard.protocols.openai import reply_parts
from handrail_server.runs.completions import listeners
from handrail_server.runs.completions.models import Completion
from tests.openai_api.program import HELLO, TOOLS, calls_of, error_of, read_by, text_of, with_results
from tests.serving.limits.capped import tries
from tests.support.provider import MockProvider
from tests.support.vault import Vault
from tests.support.waiting import until
from tests.support.worker import call, tool

ASK_PAY = {"tool": "pay", "verdict": "ask"}


@pytest.fixture(autouse=True)
def _payments_need_approval(api):
    api.put("/policy", rules=[ASK_PAY, {"tool": "wire", "verdict": "deny"}])


@pytest.fixture
def pending(api, program, model, hold):
    """The open ask of a request that has failed with `approval_pending`."""
    hold(0)
    asked = program.asks()
    model.calls(call("pay", amount=900))
    assert error_of(asked) == (403, "approval_pending")
    hold(240)
    return api.open_asks()[0]


def approve(api, ask, **edit):
    api.post(f"/asks/{ask['id']}/approve", **edit)


def writes(model, task, text, offset=0):
    delta = {"task_id": task["task_id"], "offset": offset, "text": text}
    model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))


def is_listening(run_id):
    return any(
        id in listeners._open for id in Completion.objects.filter(run_id=run_id).values_list("listener", flat=True)
    )


def test_a_held_stream_gets_empty_chunks_and_then_the_edited_call(api, program, model, monkeypatch):
    monkeypatch.setattr(reply_parts, "KEEP_ALIVE_SECONDS", 0.02)
    asked = program.streams()
    model.calls(call("pay", amount=900))
    assert [asked.deltas.get(timeout=30) for _ in range(3)] == ["", "", ""]
    approve(api, api.open_asks()[0], arguments={"amount": 90})
    assert calls_of(asked) == [("pay", {"amount": 90})]

    answer = program.asks(HELLO, *with_results(asked, "Paid"))
    assert "90" in model.finishes()[0]
    assert (text_of(answer), len(api.get("/runs"))) == ("Done.", 1)


@tries("hold_seconds")
def test_at_the_deadline_a_request_fails_with_a_link_and_a_stream_with_an_event(api, admin, program, pending, hold):
    hold(0)
    error = program.asks().exception(30)
    assert error.body["url"] == f"{api.url}/t/{admin.tenant.slug}/inbox/{pending['id']}"
    assert error.body["url"] in error.message
    assert (error.response.headers["X-Should-Retry"], error.response.headers["Handrail-Run-Id"]) == (
        "false",
        str(pending["run_id"]),
    )

    hold(0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reply_parts, "KEEP_ALIVE_SECONDS", 0)
        assert error_of(program.streams()) == (None, "approval_pending")
    assert len(api.get("/runs")) == 1


def test_the_same_request_takes_up_an_approved_reply_once_and_with_no_model_call(api, program, model, pending):
    approve(api, pending, arguments={"amount": 90})
    assert api.events(pending["run_id"], "call_released") == []
    assert calls_of(program.streams()) == [("pay", {"amount": 90})]
    assert model.unread() == []

    third = program.asks()
    model.finishes("Anew.")
    assert text_of(third) == "Anew."


def test_no_other_key_user_or_request_takes_it_up(api, program, program_with, model, pending):
    approve(api, pending)
    for caller, change in ((program_with(), {}), (program, {"user": "eve"}), (program, {"tools": TOOLS[:1]})):
        asked = caller.asks(**change)
        model.finishes("Anew.")
        assert text_of(asked) == "Anew."


def test_policy_is_checked_again_when_a_reply_is_taken_up(api, program, model, pending):
    approve(api, pending)
    api.put("/policy", rules=[{"tool": "pay", "verdict": "deny"}])
    again = program.asks()
    assert "denied by policy" in model.finishes("I may not.")[0]
    assert (text_of(again), calls_of(again)) == ("I may not.", [])


def test_two_equal_requests_never_share_an_approval(api, program, model, pending):
    waiting = program.asks()
    until(lambda: is_listening(pending["run_id"]))
    twin = program.asks()
    model.calls(call("pay", amount=900))
    other = api.open_asks(2)[1]

    approve(api, pending)
    assert calls_of(waiting) == [("pay", {"amount": 900})]
    api.post(f"/asks/{other['id']}/deny", reason="Once is enough")
    assert "Once is enough" in model.finishes("Refused.")[0]
    assert (text_of(twin), calls_of(twin)) == ("Refused.", [])


def test_the_answer_after_an_approved_tool_of_the_agents_own_is_kept_for_a_day(
    api, program_with, model, connect, hold, pass_time
):
    bank, program = connect(tools=[tool("refund", requires_approval=True)]), program_with()
    api.agent("helper", tools=["refund"])
    for hours, expected in ((23, "Refunded."), (25, "Anew.")):
        hold(0)
        asked = program.asks()
        model.calls(call("refund"))
        assert error_of(asked) == (403, "approval_pending")
        approve(api, ask := api.open_asks()[0])
        bank.returns(bank.tool_task(), "Sent")
        model.finishes("Refunded.")
        api.reaches(ask["run_id"], "completed")
        pass_time(hours * 3600)
        again = program.asks()
        if expected == "Anew.":
            model.finishes("Anew.")
        assert text_of(again) == expected


def test_nothing_is_released_to_a_client_that_has_left(api, program, model):
    body = json.dumps({"model": "helper", "messages": [HELLO], "tools": TOOLS})
    head = f"POST /openai/v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {program.client.api_key}\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port)) as client:
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        task = model.request()
    until(lambda: not is_listening(task["run_id"]))
    model.say(task, "Reading.", call("read"))
    assert api.events(task["run_id"], "call_released") == []
    again = program.streams()
    assert (text_of(again), calls_of(again), model.unread()) == ("Reading.", [("read", {})], [])


def test_text_streams_as_it_is_written_and_stays_when_its_call_is_denied(program, model):
    asked = program.streams()
    task = model.request()
    until(lambda: writes(model, task, "Wiring") or not asked.deltas.empty())
    model.say(task, "Wiring now.", call("wire"))
    model.say(model.request(), "Reading.", call("read"))
    assert (asked.deltas.get(), text_of(asked)) == ("Wiring", "Wiring now.\n\nReading.")

    answer = program.asks({"role": "user", "content": "In short"}, *with_results(asked, "Text"))
    model.say(task := model.request(), "Done.")
    assert (read_by(task)[1::2], text_of(answer)) == (["Wiring now. wire()", "Reading. read()"], "Done.")


@pytest.mark.parametrize("second_attempt", ["It is red.", "Blue."])
def test_a_retried_attempt_continues_the_stream_only_if_it_begins_alike(api, program_with, model, second_attempt):
    api.agent("helper", retry={"initial_delay": 0})
    asked = (program := program_with()).streams()
    task = model.request()
    until(lambda: writes(model, task, "It is") or not asked.deltas.empty())
    model.fail(task, "Broken", error_type="transport")
    writes(model, task := model.request(), second_attempt)
    model.say(task, second_attempt)
    if second_attempt == "Blue.":
        assert error_of(asked) == (None, "reply_interrupted")
        asked = program.streams()
    assert (text_of(asked), model.unread()) == (second_attempt, [])


def test_a_revoked_key_ends_its_stream_with_an_error_and_gets_no_call(api, program, model):
    asked = program.streams()
    model.say(task := model.request(), "Paying.", call("pay"))
    assert asked.deltas.get(timeout=30) == "Paying."
    api.delete(f"/keys/{next(key['id'] for key in api.get('/keys') if key['role'] == 'client')}")
    approve(api, api.open_asks()[0])
    assert error_of(asked) == (None, "invalid_api_key")
    assert api.events(task["run_id"], "call_released") == []


def test_a_paused_agent_refuses_new_work_and_keeps_the_results_of_work_under_way(api, agent, program, model, hold):
    first = program.asks()
    model.calls(call("read"))
    history = [HELLO, *with_results(first, "Text")]
    api.post(f"/agents/{agent}/pause", reason="A secret")
    assert error_of(new := program.streams()) == error_of(program.asks(*history)) == (403, "paused")
    assert "secret" not in new.exception().message

    api.post(f"/agents/{agent}/resume")
    assert model.finishes() == ["Text"]
    assert (text_of(program.asks(*history)), len(api.get("/runs"))) == ("Done.", 1)


def test_a_spent_budget_is_a_final_error_and_leaves_no_run_in_the_queue(api, program_with, hold):
    with MockProvider() as provider:
        Vault(api, provider).add("dear", input_usd_per_mtok="1000", output_usd_per_mtok="1000")
        api.agent("helper", model="dear")
        api.put("/budget", monthly_usd="0.01")
        assert error_of(program_with().streams()) == (402, "budget_exceeded")
    assert ([run["state"] for run in api.get("/runs")], provider.requests) == (["cancelled"], [])


def test_a_failed_or_cancelled_run_is_a_final_error_and_is_not_taken_up(api, program, model):
    failed = program.asks()
    model.fail(model.request(), "No such model", error_type="refused")
    assert error_of(failed) == (424, "model_error")

    cancelled = program.asks()
    api.post(f"/runs/{model.request()['run_id']}/cancel", force=True)
    assert error_of(cancelled) == (403, "run_cancelled")
