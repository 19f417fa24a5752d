"""What real providers send, followed from the hosted worker to the run's record."""

import pytest

from tests.support.provider import Call, HttpError, MockProvider, Reply
from tests.support.provider.anthropic import bound_signature
from tests.support.provider.chunks import stream
from tests.support.worker import call, tool

SECRET = "sk-very-secret-0123456789"


@pytest.fixture
def provider():
    with MockProvider() as mock:
        yield mock


@pytest.fixture
def agent_on(api, provider):
    """Returns the id of an agent whose vault model is the mock, speaking that provider's API."""

    def make(kind="openai-compatible", entry=(), **definition):
        api.post("/credentials", name="own", secret=SECRET)
        usual = {"provider": kind, "model_id": "m", "base_url": provider.url, "credential": "own"}
        api.post("/models", name="mock", **usual | dict(entry))
        return api.agent(model="mock", retry={"initial_delay": 0}, **definition)

    return make


def answer_in_turn(provider, *answers):
    left = list(answers)
    provider.respond = lambda request: left.pop(0)


@pytest.mark.parametrize(
    ("kind", "reason"), [("anthropic", "refusal"), ("google", "RECITATION"), ("openai", "content_filter")]
)
def test_a_refusal_runs_nothing_fails_with_the_reason_and_is_charged(api, connect, provider, agent_on, kind, reason):
    tools = connect(tools=[tool("refund", side_effect=True)])
    answer_in_turn(provider, Reply("I will", [Call("refund")], finish=reason, input_tokens=70, output_tokens=30))

    run = api.reaches(api.send(agent_on(kind)), "failed")

    assert (run["error"], run["output"]) == (f"The provider declined to answer: {reason}", None)
    assert (run["input_tokens"], run["output_tokens"], tools.unread()) == (70, 30, [])


def test_a_stream_that_holds_only_an_overloaded_error_is_free(api, provider, agent_on):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    answer_in_turn(provider, stream(overloaded, done=False), Reply("Done.", input_tokens=70, output_tokens=30))

    run = api.reaches(api.send(agent_on("anthropic")), "completed")

    assert (run["retry_count"], run["input_tokens"], run["output_tokens"]) == (1, 70, 30)


@pytest.mark.parametrize(("reported", "charged"), [({}, "3.02"), ({"cost": 0.25}, "0.25")])
def test_hidden_reasoning_or_else_the_reported_cost_is_charged(api, provider, agent_on, reported, charged):
    usage = {"total_tokens": 3120} | reported
    answer_in_turn(provider, Reply("Done.", input_tokens=100, output_tokens=20, usage=usage))
    agent = agent_on(entry={"input_usd_per_mtok": 0, "output_usd_per_mtok": 1000})

    run = api.reaches(api.send(agent), "completed")

    assert (run["input_tokens"], run["output_tokens"], run["cost_usd"]) == (100, 3020, charged)


def test_a_conversation_goes_on_with_a_strict_provider_after_a_failure_and_a_cancel(api, provider, agent_on):
    agent = agent_on()
    answer_in_turn(provider, HttpError(400), Reply(calls=[Call("ask_human", {"question": "Sure?"})]), "Done.")
    api.reaches(api.send(agent, "One", conversation_key="k"), "failed")
    asking = api.reaches(api.send(agent, "Two", conversation_key="k"), "waiting")
    api.post(f"/runs/{asking['id']}/cancel")

    run = api.reaches(api.send(agent, "Three", conversation_key="k"), "completed")

    sent = provider.requests[-1].messages
    assert (provider.faults, run["output"]) == ([], "Done.")
    assert [message.role for message in sent] == ["user", "assistant", "tool", "assistant", "user"]
    assert (sent[0].text, sent[-1].text) == ("One\n\nTwo", "Three")


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("mistral/mistral-large-latest", ["user", "assistant", "tool", "assistant", "user"]),
        ("anthropic/claude-sonnet-5", ["user", "assistant", "tool", "user", "user"]),
    ],
)
def test_a_norns_worker_gets_turns_that_alternate_where_its_model_may_need_that(api, model, name, roles):
    run_id = api.send(api.agent(model=name))
    task = model.request()
    for text in ("Hurry", "Please"):
        api.post(f"/runs/{run_id}/steer", message=text)
    model.say(task, "", call("list_agents"))

    sent = model.request()["messages"]

    assert [message["role"] for message in sent] == roles
    assert sent[1]["tool_calls"][0]["id"] == sent[2]["tool_call_id"]
    assert all(text in str(sent[3:]) for text in ("Hurry", "Please"))


@pytest.mark.parametrize(
    "message",
    ["This model's maximum prompt length is 131072.", "However, the model's context length is only 8192 tokens."],
)
def test_an_overflow_in_any_words_leads_to_compaction(api, provider, agent_on, message):
    agent = agent_on(compaction={}, tools=[])
    provider.respond = lambda request: "word " * 1000
    for _ in range(3):
        api.reaches(api.send(agent, conversation_key="k"), "completed")
    answer_in_turn(provider, HttpError(400, message), "A summary.", "Done.")

    run = api.reaches(api.send(agent, conversation_key="k"), "completed")

    assert (run["output"], provider.faults) == ("Done.", [])
    assert "A summary." in provider.requests[-1].messages[0].text


def test_a_models_api_is_stored_audited_and_used(api, provider, agent_on):
    agent = agent_on("openai", {"model_id": "gpt-5-pro"})
    api.reaches(api.send(agent), "completed")
    (model,) = api.get("/models")

    changed = api.put(f"/models/{model['id']}", api="chat")
    api.reaches(api.send(agent), "completed")

    assert (model["api"], changed["api"]) == (None, "chat")
    assert [request.path for request in provider.requests] == ["/responses", "/chat/completions"]
    (entry,) = api.get("/audit", action="model.update")
    assert (entry["details"]["changed"], entry["details"]["api"]) == (["api"], "chat")
    assert "only for the providers" in api.put(f"/models/{model['id']}", 422, provider="google")["error"]["api"][0]
    assert "api" in api.put(f"/models/{model['id']}", 422, api="completions")["error"]


def test_stale_thinking_costs_one_rejected_request_and_no_more(api, provider, agent_on):
    agent = agent_on("anthropic", {"model_id": "claude-sonnet-5-5"})
    provider.respond = lambda request: Reply("Yes.", thinking="Hmm.", signature=bound_signature(request))
    api.reaches(api.send(agent, conversation_key="k"), "completed")
    api.put(f"/agents/{agent}", system_prompt="Be kind.")

    for _ in range(3):
        api.reaches(api.send(agent, conversation_key="k"), "completed")

    assert [bool(request.fault) for request in provider.requests] == [False, True, False, False, False]


def test_a_key_in_a_successful_reply_is_not_stored(api, provider, agent_on):
    calling = Reply(SECRET, [Call("wait", {"seconds": 0, "reason": SECRET})], thinking=SECRET)
    answer_in_turn(provider, calling, f"It is {SECRET}")

    run = api.reaches(api.send(agent_on()), "completed")

    assert run["output"] == "It is [redacted]"
    assert SECRET not in f"{api.events(run['id'])}{provider.requests[-1].body}"
