"""Prices, usage, the monthly budget, and the other checks before a vault model is called."""

import json
import threading
from decimal import Decimal

import pytest

from tests.support.provider import MockProvider, Raw, Reply
from tests.support.waiting import until

A_DOLLAR_A_CALL = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 1000, "output_tokens": 1000}


@pytest.fixture
def provider():
    with MockProvider(lambda request: Reply("Done.", output_tokens=1000)) as mock:
        yield mock


@pytest.fixture
def add_model(api, provider):
    """Gives a function that adds a vault model, and returns the id of an agent that uses it."""

    def add(**entry):
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url} | entry
        add.id = api.post("/models", name="mock", **entry)["id"]
        return api.agent(model="mock")

    return add


def states(api):
    return sorted(run["state"] for run in api.get("/runs"))


def test_with_budget_for_one_call_eight_runs_make_one_and_the_rest_go_on_when_it_is_raised(api, provider, add_model):
    slow = provider.gate()
    provider.respond = lambda request: Reply("Done.", output_tokens=1000, hold=slow)
    agent = add_model(**A_DOLLAR_A_CALL)
    api.put("/budget", monthly_usd="1.50")
    for _ in range(8):
        api.send(agent)
    until(lambda: provider.requests)
    assert (states(api), api.get("/budget")["reserved_usd"]) == (["running"] * 8, "1")

    slow.set()
    until(lambda: states(api) == ["blocked"] * 7 + ["completed"])
    (blocked, *_) = api.get("/runs", state="blocked")
    assert blocked["blocked_on"].startswith("The tenant has spent $1.00 of its monthly budget of $1.50")
    assert len(provider.requests) == 1

    api.put("/budget", monthly_usd=8)
    until(lambda: states(api) == ["completed"] * 8)
    assert [api.get("/budget")[key] for key in ("spent_usd", "reserved_usd")] == ["8", "0"]


def test_what_a_call_did_not_use_goes_to_the_next(api, provider, add_model):
    provider.respond = lambda request: Reply("Done.", output_tokens=10)
    agent = add_model(**A_DOLLAR_A_CALL)
    api.put("/budget", monthly_usd="1.50")
    for _ in range(4):
        api.send(agent)
    until(lambda: states(api) == ["completed"] * 4)
    assert api.get("/budget")["spent_usd"] == "0.04"


def test_a_call_that_is_too_dear_holds_up_no_cheaper_one_and_goes_when_the_price_falls(api, add_model):
    dear = add_model(**A_DOLLAR_A_CALL)
    api.put("/budget", monthly_usd=0.5)
    api.reaches(waiting := api.send(dear), "blocked")
    api.reaches(api.send(api.agent("brief", model="mock", model_settings={"max_tokens": 1})), "completed")

    api.put("/budget", monthly_usd=1.5)
    api.put(f"/models/{add_model.id}", output_usd_per_mtok=1)
    assert api.reaches(waiting, "completed")["cost_usd"] == "0.001"


def test_a_new_month_brings_a_new_budget_and_one_tenants_spend_is_not_anothers(
    api, api_as, outsider, add_model, pass_time
):
    agent = add_model(**A_DOLLAR_A_CALL)
    api.put("/budget", monthly_usd=1)
    api.reaches(api.send(agent), "completed")
    api.reaches(run_id := api.send(agent), "blocked")
    assert api_as(outsider).get("/budget")["spent_usd"] == "0"
    pass_time(31 * 86_400)
    api.reaches(run_id, "completed")


def test_under_a_budget_an_unpriced_model_is_refused_also_if_its_call_had_queued(api, connect):
    api.reaches(run_id := api.send(api.agent()), "blocked")
    api.put("/budget", monthly_usd=100)
    model = connect(capabilities=["llm"])
    assert "unpriced, and the tenant has a monthly budget" in api.reaches(run_id, "failed")["error"]
    assert model.unread() == []


def test_no_more_calls_are_out_than_max_concurrency(api, provider, add_model):
    gates, lock, out = [provider.gate() for _ in range(5)], threading.Lock(), []

    def respond(request):
        with lock:
            out.append(sum(not gate.is_set() for gate in gates[: len(out) + 1]))
            return Reply("Done.", hold=gates[len(out) - 1])

    provider.respond, agent = respond, add_model(max_concurrency=2)
    for _ in gates:
        api.send(agent)
    for done, gate in enumerate(gates):
        until(lambda done=done: len(out) >= min(done + 2, 5))
        gate.set()
    until(lambda: states(api) == ["completed"] * 5)
    assert max(out) == 2


def test_cost_is_exact_and_each_call_records_what_it_used(api, provider, add_model):
    provider.respond = lambda request: Reply("Done.", input_tokens=1_000_000, output_tokens=3, cached_tokens=400)
    agent = add_model(input_usd_per_mtok=0.1, output_usd_per_mtok="0.075")
    runs = [api.reaches(api.send(agent), "completed") for _ in range(3)]
    (reply,) = api.events(runs[0]["id"], "llm_response")

    assert reply["cost_usd"] == runs[0]["cost_usd"] == "0.100000225"
    assert (reply["model"], reply["provider"], reply["model_id"]) == ("mock", "openai-compatible", "m")
    assert (reply["usage"]["cache_read_tokens"], reply["trace_id"]) == (400, runs[0]["trace_id"])
    assert len({run["trace_id"] for run in runs}) == 3
    (row,) = api.get("/usage", group_by="agent,model")
    assert (row["agent"], row["model"], row["requests"], row["cost_usd"]) == ("helper", "mock", 3, "0.300000675")
    assert api.get("/usage", model="other") == []
    api.get("/usage", 422, since="2030-01-02", until="2030-01-01")


def test_the_catalogue_prices_a_known_model_with_its_cached_tokens(api, model):
    from genai_prices import Usage, calc_price

    run_id = api.send(api.agent(model="anthropic/claude-sonnet-5"))
    usage = {"input_tokens": 5000, "output_tokens": 70, "cache_read_tokens": 4000, "cache_write_tokens": 500}
    model.result(model.request(), status="ok", content="Done.", usage=usage)
    listed = calc_price(Usage(**usage), "claude-sonnet-5", provider_id="anthropic").total_price
    assert Decimal(api.reaches(run_id, "completed")["cost_usd"]) == listed > 0


def test_a_reply_without_usage_is_charged_an_estimate(api, model):
    run_id = api.send(api.agent(model="claude-sonnet-5"))
    model.result(model.request(), status="ok", content="Done.")
    assert Decimal(api.reaches(run_id, "completed")["cost_usd"]) > 0
    assert api.events(run_id, "llm_response")[0]["estimated"]


@pytest.mark.parametrize("amount", [-1, "five", "NaN", True, "1e30", "0.0000000001"])
def test_a_budget_that_is_no_amount_is_refused(api, amount):
    assert "monthly_usd" in api.put("/budget", 422, monthly_usd=amount)["error"]
    assert api.get("/budget")["monthly_usd"] is None


def test_limits_come_field_by_field_from_the_vault_the_endpoint_the_catalogue_and_the_defaults(
    api, provider, add_model
):
    provider.models = [{"id": "gpt-5", "top_provider": {"context_length": 9000, "max_completion_tokens": 700}}]
    agent = add_model(model_id="gpt-5")

    def effective():
        return list(api.get(f"/models/{add_model.id}")["effective"].values())

    assert (effective(), provider.listings) == ([400_000, "catalogue", 32_000, "catalogue", "unpriced"], [])
    for run_id in [api.send(agent) for _ in range(3)]:
        api.reaches(run_id, "completed")
    assert ([request.max_tokens for request in provider.requests], len(provider.listings)) == ([700] * 3, 1)
    assert effective() == [9000, "endpoint", 700, "endpoint", "unpriced"]
    api.put(f"/models/{add_model.id}", context_tokens=5000)
    assert effective() == [5000, "vault", 700, "endpoint", "unpriced"]
    api.put(f"/models/{add_model.id}", model_id="unheard-of", context_tokens=None)
    assert effective() == [128_000, "default", 4096, "default", "unpriced"]


def test_a_call_is_charged_as_it_was_reserved_whatever_becomes_of_its_model(api, provider, add_model):
    slow = provider.gate()
    provider.respond = lambda request: Reply("Done.", output_tokens=1000, hold=slow)
    run_id = api.send(add_model(**A_DOLLAR_A_CALL))
    until(lambda: provider.requests)
    api.put(f"/models/{add_model.id}", model_id="dearer", output_usd_per_mtok=50_000)
    slow.set()
    assert api.reaches(run_id, "completed")["cost_usd"] == "1"
    assert api.events(run_id, "llm_response")[0]["model_id"] == "m"


def test_a_stream_that_ends_in_an_error_is_charged_an_estimate(api, provider, add_model):
    said = {"id": "x", "model": "m", "created": 1, "choices": [{"index": 0, "delta": {"content": "Word " * 400}}]}
    events = (said, {"error": {"message": "Overloaded", "code": 503}})
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    provider.respond = lambda request: Raw(stream, headers={"content-type": "text/event-stream"})
    api.put(f"/agents/{(agent := add_model(**A_DOLLAR_A_CALL))}", retry={"max_retries": 0})
    assert api.reaches(api.send(agent), "failed")["cost_usd"] == "1"


def test_a_call_that_the_budget_held_back_obeys_a_limit_that_was_set_meanwhile(api, provider, add_model):
    agent = add_model(**A_DOLLAR_A_CALL)
    api.put("/budget", monthly_usd=0)
    api.reaches(run_id := api.send(agent), "blocked")
    api.put("/policy", limits={"max_cost_usd": "0.01"})
    api.put("/budget", monthly_usd=10)
    assert ("max_cost_usd=$0.01" in api.reaches(run_id, "failed")["error"], provider.requests) == (True, [])
