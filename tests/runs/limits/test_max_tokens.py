"""The default `max_tokens`: as much as the model allows, reduced to fit the usage limits."""

from decimal import Decimal

import pytest

from handrail_server.agents.config.known_models import default_output_tokens
from tests.runs.family import launch
from tests.support.provider import MockProvider, Reply
from tests.support.worker import call

KNOWN = "claude-sonnet-4-5"
"""A model whose output costs $15 for a million tokens."""


@pytest.mark.parametrize(
    ("model_id", "tokens"),
    [
        ("claude-sonnet-4-5-20250929", 32_000),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", 32_000),
        ("anthropic/claude-3.7-sonnet", 32_000),
        ("claude-3-5-haiku-latest", 8000),
        ("claude-3-haiku-20240307", None),
        ("gpt-5.4-mini", 32_000),
        ("gpt-5-chat-latest", 16_000),
        ("openai/gpt-4o-mini", 16_000),
        ("gpt-4.1", 16_000),
        ("o3-pro", 16_000),
        ("gpt-4o-2024-05-13", None),
        ("gpt-4-turbo", None),
        ("models/gemini-2.5-pro", 32_000),
        ("gemini-2.0-flash", 8000),
        ("llama3.2", None),
    ],
)
def test_the_default_follows_the_models_family(model_id, tokens):
    assert default_output_tokens(model_id) == tokens


@pytest.mark.parametrize(("name", "tokens"), [(KNOWN, 32_000), ("by-hand", 4096)])
def test_a_request_carries_the_default(api, model, name, tokens):
    api.send(api.agent(model=name))
    assert model.request()["max_tokens"] == tokens


@pytest.mark.parametrize(
    ("limits", "least", "most"), [({"max_tokens": 20_000}, 9000, 10_000), ({"max_cost_usd": "0.3"}, 9000, 10_000)]
)
def test_it_shrinks_to_half_of_a_limit_so_that_a_retry_fits_too(api, model, limits, least, most):
    run_id = api.send(api.agent(model=KNOWN, tools=[], retry={"initial_delay": 0}), limits=limits)
    task = model.request()
    assert least < task["max_tokens"] < most
    model.fail(task, "The stream broke", error_type="transport")
    model.finishes()
    api.reaches(run_id, "completed")


def test_children_under_a_limit_on_money_still_run_side_by_side(api, model, family):
    family.start(child={"model": KNOWN, "tools": []}, model=KNOWN, policy={"limits": {"max_cost_usd": "0.6"}})
    family.does("Lead", *map(launch, "ABCD"))
    allowances = [family.next(name)["max_tokens"] for name in "ABCD"]
    assert allowances == sorted(allowances, reverse=True)
    assert (allowances[0] > 16_000, allowances[-1]) == (True, 4096)


@pytest.mark.parametrize(
    "failure",
    [
        {"error": "max_tokens is too large: 32000. This model supports at most 4096", "error_type": "http"},
        {"error": "'max_tokens' is too large. The maximum context length is 16384 tokens", "error_type": "overflow"},
    ],
)
def test_it_falls_back_to_4096_once_where_the_host_allows_less(api, model, failure):
    run_id = api.send(api.agent(model=KNOWN))
    model.fail(model.request(), http_status=400, **failure)
    assert model.calls(call("list_agents"))["max_tokens"] == 4096
    task = model.request()
    assert task["max_tokens"] == 4096
    model.fail(task, http_status=400, **failure)
    assert api.reaches(run_id, "failed")["error"].startswith(failure["error"])


def test_it_never_shrinks_below_4096_and_an_agents_own_setting_never_shrinks(api, model):
    runs = [
        api.send(api.agent("default", model=KNOWN, tools=[]), limits={"max_tokens": 4000}),
        api.send(api.agent("own", model=KNOWN, model_settings={"max_tokens": 20_000}), limits={"max_tokens": 15_000}),
    ]
    assert [api.reaches(id, "failed")["failure_metadata"]["reason"] for id in runs] == ["usage_limit"] * 2
    assert model.unread() == []


def test_it_shrinks_to_half_of_the_budget(api, model):
    api.put("/budget", monthly_usd="0.3")
    api.send(api.agent(model=KNOWN, tools=[]))
    assert 9000 < model.request()["max_tokens"] < 10_000
    assert Decimal("0.149") < Decimal(api.get("/budget")["reserved_usd"]) <= Decimal("0.15")


def test_a_queued_call_shrinks_once_another_has_spent_part_of_the_budget(api, model):
    api.put("/budget", monthly_usd="1")
    agent = api.agent(model=KNOWN, tools=[])
    for _ in range(3):
        api.send(agent)
    out = [model.request(), model.request()]
    assert ([task["max_tokens"] for task in out], model.unread()) == ([32_000] * 2, [])

    for task, tokens in zip(out, (15_000, 31_000), strict=True):
        model.result(task, status="ok", content="Done.", usage={"input_tokens": 1, "output_tokens": tokens})
    assert 9000 < model.request()["max_tokens"] < 11_000


@pytest.mark.parametrize(("budget", "least", "most"), [("0.3", 9000, 10_000), ("100", 32_000, 32_000)])
def test_a_call_that_was_blocked_gets_as_much_as_the_raised_budget_allows(api, model, budget, least, most):
    api.put("/budget", monthly_usd="0.05")
    run_id = api.send(api.agent(model=KNOWN, tools=[]))
    assert "could cost $0.06" in api.reaches(run_id, "blocked")["blocked_on"]
    api.put("/budget", monthly_usd=budget)
    assert least <= model.request()["max_tokens"] <= most


def test_it_shrinks_to_fit_the_window(api):
    with MockProvider(lambda request: Reply("Done.")) as provider:
        entry = {"provider": "openai-compatible", "model_id": "gpt-5", "base_url": provider.url}
        api.post("/models", name="small", context_tokens=50_000, **entry)
        run_id = api.send(api.agent(model="small", tools=[]), "word " * 28_000)
        api.reaches(run_id, "completed")
    assert 10_000 < api.events(run_id, "llm_request")[0]["max_tokens"] < 15_000


def test_a_cost_that_the_provider_reports_is_what_the_call_is_charged(api, model):
    run_id = api.send(api.agent(model=KNOWN))
    usage = {"input_tokens": 100, "output_tokens": 20}
    model.result(model.request(), status="ok", tool_calls=[call("list_agents")], usage=usage | {"cost_usd": 0.0421})
    model.result(model.request(), status="ok", content="Done.", usage=usage | {"cost_usd": 0})
    api.reaches(run_id, "completed")
    assert [reply["cost_usd"] for reply in api.events(run_id, "llm_response")] == ["0.0421", "0.0006"]
