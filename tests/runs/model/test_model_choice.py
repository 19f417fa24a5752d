"""Which model a call goes to, where that model's limits come from, and what is recorded about the call."""

import logging
from datetime import datetime, timedelta

import pytest

from handrail_server.runs.models import Conversation
from tests.runs.family import launch, results
from tests.support.provider import MockProvider, Raw
from tests.support.waiting import until
from tests.support.worker import call


def test_the_calls_model_comes_before_the_agents_and_that_before_the_default(api, model):
    api.post("/models", name="usual", provider="scripted", default=True)
    api.send(api.agent(delegation="oneshot_only", dynamic={"allowed_models": ["chosen"]}))
    job = {"name": "aide", "instructions": "Help."}

    lead = model.calls(call("delegate", **job, message="One", model="chosen"), call("delegate", **job, message="Two"))

    models = {message: task["model"] for message, task in model.requests(2).items()}
    assert (lead["model"], models) == ("by-hand", {"One": "chosen", "Two": "by-hand"})


def test_retries_are_spread_over_their_whole_delay_and_their_timers_are_stored(api, model):
    agent = api.agent(retry={"initial_delay": 80_000, "max_delay": 80_000})
    delays = []
    while not (delays and min(delays) < 40_000_000 < max(delays)):
        assert len(delays) < 40, delays
        run_id = api.send(agent)
        model.fail(model.request(), "Slow down", http_status=429, retry_after=3600)  # No retry is due during the test.
        (retry,) = api.events(run_id, "retry")
        delays.append(retry["delay_ms"])
        due = round(datetime.fromisoformat(retry["until"]).timestamp() * 1000)
        assert Conversation.objects.get(run_id=run_id).wake_at == due
        api.post(f"/runs/{run_id}/cancel")

    assert max(delays) <= 80_000_000


def test_a_child_that_is_waited_for_shows_its_retries_too(api, family):
    family.start({"retry": {"initial_delay": 0}}).does("Lead", launch())
    family.model.fail(family.next("Your part"), "Overloaded", http_status=529)
    family.does("Your part", says="Done.")

    family.does("Lead", call("status", child_id=family.id()))

    (report,) = results(family.next("Lead"))
    assert (report["status"], report["retry_count"], report.get("error")) == ("completed", 1, None)
    assert (family.child()["retry_count"], family.child()["error"]) == (1, None)


def test_a_cancelled_call_gives_its_reservation_back_to_the_budget_and_is_charged_no_more_than_that(api, model):
    api.put("/budget", monthly_usd=100)
    run_id = api.send(api.agent(model="claude-sonnet-5"))
    model.request()
    reserved = float(api.get("/budget")["reserved_usd"])

    api.post(f"/runs/{run_id}/cancel", force=True)

    budget = api.get("/budget")
    assert (budget["reserved_usd"], budget["spent_usd"]) == ("0", api.run(run_id)["cost_usd"])
    assert 0 < float(budget["spent_usd"]) <= reserved


def test_a_reply_is_recorded_with_its_id_and_why_it_ended_in_utc(api, model):
    run_id = api.send(api.agent())
    model.say(model.request(), "", call("list_agents"), response_id="first")
    model.say(model.request(), "Once upon a", response_id="second", finish_reason="length")

    replies = [event for event in api.get(f"/runs/{run_id}/events") if event["event_type"] == "llm_response"]

    facts = [(reply["payload"]["response_id"], reply["payload"]["finish_reason"]) for reply in replies]
    assert facts == [("first", "tool_call"), ("second", "length")]
    assert {datetime.fromisoformat(reply["inserted_at"]).utcoffset() for reply in replies} == {timedelta(0)}


def test_a_fault_in_telemetry_fails_no_run(api, admin, model, caplog):
    def breaks(record):
        if record.tenant == admin.tenant.slug:
            raise OSError("The log's disk is full")

    caplog.set_level(logging.INFO, "handrail.runs")
    (logger := logging.getLogger("handrail.runs")).addFilter(breaks)
    try:
        run_id = api.send(api.agent())
        model.finishes()
        until(lambda: caplog.text.count("An observer of the writer failed") == 2)
    finally:
        logger.removeFilter(breaks)

    assert api.run(run_id)["state"] == "completed"


@pytest.mark.parametrize("mend", ["entered again", "another credential"])
def test_an_endpoint_that_refused_the_key_is_asked_for_its_limits_again_and_the_vaults_come_first(api, mend):
    with MockProvider() as provider:
        provider.models = Raw({"error": "No such key"}, 401)
        credential = api.post("/credentials", name="key", secret="sk-wrong")["id"]
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url, "output_tokens": 300}
        path = f"/models/{api.post('/models', name='local', credential='key', **entry)['id']}"
        api.reaches(api.send(agent := api.agent(model="local")), "completed")

        provider.models = [{"id": "m", "context_length": 9000, "max_completion_tokens": 700}]
        if mend == "entered again":
            api.put(f"/credentials/{credential}", secret="sk-right")
        else:
            api.put(path, credential=api.post("/credentials", name="other", secret="sk-right")["name"])
        api.reaches(api.send(agent), "completed")

    assert [listing.key for listing in provider.listings] == ["sk-wrong", "sk-right"]
    assert list(api.get(path)["effective"].values())[:4] == [9000, "endpoint", 300, "vault"]
