"""Model calls: finding a worker, failures and retries."""

import json

import pytest

from handrail_server.runs.engine.core.ids import TaskId
from tests.dashboard.pages.people import Person
from tests.support.provider import HttpError, MockProvider, Raw
from tests.support.worker import call, tool

STEADY = {"initial_delay": 100, "max_delay": 300, "jitter": False}


def test_an_agent_without_a_model_gets_the_default_or_a_refusal_that_names_the_ways_out(api):
    agent = api.agent(model=None)
    api.post("/models", name="rehearsal", provider="scripted")
    refusal = api.post(f"/agents/{agent}/messages", 422, content="Hi")["error"]["model"][0]
    assert "agent's `model`" in refusal
    assert "default" in refusal
    assert api.get("/runs") == []

    api.post("/models", name="usual", provider="scripted", default=True)
    assert api.reaches(api.send(agent), "completed")["model"] == "usual"


def test_a_model_that_nobody_serves_blocks_the_run_until_the_vault_has_it(api):
    run_id = api.send(api.agent(model="later"))
    run = api.run(run_id)
    assert (run["state"], run["status"]) == ("blocked", "running")
    assert "'later' is not in the vault" in run["blocked_on"]
    assert [run["id"] for run in api.get("/runs", state="blocked")] == [run_id]
    assert api.get("/runs", state="running") == []

    api.post("/models", name="later", provider="scripted")
    assert api.reaches(run_id, "completed")["blocked_on"] is None


def test_a_vault_model_keeps_its_name(api):
    model_id = api.post("/models", name="old", provider="scripted")["id"]
    assert "live runs" in api.put(f"/models/{model_id}", 422, name="new")["error"]["name"][0]


def test_a_vault_models_calls_go_to_no_tenants_worker(api, model):
    api.post("/models", name="private", provider="scripted")
    api.reaches(api.send(api.agent(model="private")), "completed")
    assert model.unread() == []


def test_failures_share_one_tally_and_back_off_on_a_timer(api, model, pass_time):
    run_id = api.send(api.agent(retry=STEADY))
    for failure in ({"error_type": "transport"}, {"error_type": "http", "http_status": 503}, {"error_type": "empty"}):
        model.fail(model.request(), "Down", **failure)
        assert api.run(run_id)["state"] == "retrying"
        pass_time(300)
    model.fail(model.request(), "Still down", error_type="timeout")
    run = api.run(run_id)
    assert (run["state"], run["error"], run["retry_count"]) == ("failed", "Still down (after 4 attempts)", 3)
    assert [retry["delay_ms"] for retry in api.events(run_id, "retry")] == [100_000, 200_000, 300_000]


def test_a_retry_honours_retry_after_and_success_clears_the_error(api, model, pass_time):
    run_id = api.send(api.agent())
    first = model.request()
    model.fail(first, "Slow down", error_type="http", http_status=429, retry_after=120)
    assert (api.run(run_id)["error"], api.events(run_id, "retry")[0]["delay_ms"]) == ("Slow down", 120_000)
    pass_time(120)
    second = model.request()
    assert {**second, "task_id": first["task_id"]} == first
    model.say(second, "Here.")
    run = api.run(run_id)
    assert (run["error"], run["retry_count"], run["step"]) == (None, 1, 1)


@pytest.mark.parametrize(
    ("failure", "on_status", "state"),
    [
        *(({"http_status": status}, None, "retrying") for status in (408, 429, 500, 529)),
        *(({"http_status": status}, None, "failed") for status in (400, 401, 409, 425)),
        ({"http_status": 409}, [409], "retrying"),
        ({"http_status": 500}, [409], "failed"),
        ({"error_type": "quota", "http_status": 429}, None, "failed"),
        ({"error": "litellm.RateLimitError: slow down"}, None, "retrying"),
        ({"error": "litellm.APIConnectionError: no route"}, None, "retrying"),
        ({"error": "litellm.BadRequestError: mentions RateLimitError"}, None, "failed"),
    ],
)
def test_only_passing_failures_are_retried(api, model, failure, on_status, state):
    run_id = api.send(api.agent(retry={**STEADY, "on_status": on_status}))
    model.fail(model.request(), **{"error": "No", **failure})
    assert api.run(run_id)["state"] == state


def test_a_reply_with_nothing_in_it_is_retried_unless_it_ran_out_of_tokens(api, model):
    agent = api.agent(retry=STEADY)
    silent = api.send(agent)
    model.say(model.request(), " ")
    assert api.run(silent)["state"] == "retrying"
    cut = api.send(agent)
    model.say(model.request(), "", finish_reason="length")
    assert "max_tokens" in api.reaches(cut, "failed")["error"]


def test_a_call_that_is_unknown_malformed_or_ill_typed_runs_nothing_and_tells_the_model_why(api, model, connect):
    schema = {"type": "object", "properties": {"order": {"type": "object", "properties": {"id": {"type": "integer"}}}}}
    shop = connect(tools=[tool("refund", input_schema=schema), tool("hidden"), tool("calendar_list")])
    api.send(api.agent(tools=["refund", "wait", "cal*"]))
    model.calls(
        call("hidden"),
        call("refnud"),
        call("calendar.list"),
        call("refund", order={"id": "seven"}),
        {"id": "", "name": "refund", "arguments": '{"a":"x'},
        {"id": "", "name": "refund", "arguments": "[1]"},
        call("wait"),
    )
    causes = ["hidden was offered", "mean 'refund'", "was offered", "order.id", "not valid JSON", "object", '"seconds"']
    for result, cause in zip(model.finishes(), causes, strict=True):
        assert result.startswith("Error: ")
        assert cause in result
    assert shop.unread() == []


def test_a_call_cut_off_before_its_arguments_does_not_run_without_them(api, model):
    api.send(api.agent())
    model.say(model.request(), "", {"name": "list_agents", "arguments": ""}, finish_reason="length")
    assert "ran out of tokens" in model.finishes()[0]


def test_a_providers_call_ids_are_never_used(api, model):
    run_id = api.send(api.agent())
    model.calls(call("list_agents"), call("list_agents"))
    model.calls(call("list_agents"))
    model.finishes()
    assert len({result["tool_call_id"] for result in api.events(run_id, "tool_result")}) == 3


def test_too_many_calls_in_a_turn_fail_the_run_and_name_the_limit(api, model):
    run_id = api.send(api.agent())
    model.calls(*[call("wait", seconds=60)] * 256)
    assert api.run(run_id)["state"] == "sleeping"
    run_id = api.send(api.agent("other"))
    model.calls(*[call("wait", seconds=60)] * 257)
    assert "HANDRAIL_MAX_CALLS_PER_TURN=256" in api.run(run_id)["error"]


def test_a_result_one_byte_over_the_limit_is_cut_once_with_a_marker(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("dump")], max_frame=2**23)
    api.send(api.agent())
    worker.calls(call("dump", size=2**20), call("dump", size=2**20 + 1))
    for task in (worker.tool_task(), worker.tool_task()):
        worker.returns(task, "x" * task["input"]["size"])
    whole, cut = worker.finishes()
    assert whole == "x" * 2**20
    assert cut == whole + "\n[Cut here: the result had 1048577 bytes, and HANDRAIL_MAX_RESULT_BYTES=1048576.]"


def test_provider_parts_go_back_to_the_same_model_only(api, model):
    agent = api.agent()
    run_id = api.send(agent, conversation_key="k")
    model.say(model.request(), "Hm", call("list_agents"), provider_part={"signature": "opaque"})
    task = model.request()
    assert task["messages"][1]["provider_part"] == {"signature": "opaque"}
    model.say(task, "Done.")
    assert "opaque" not in str(api.get(f"/runs/{run_id}/events"))

    api.put(f"/agents/{agent}", model="another")
    api.send(agent, conversation_key="k")
    assert "opaque" not in str(model.request())


def test_an_agent_can_reword_a_tool(api, model):
    api.send(api.agent(tools=["wait"], tool_descriptions={"wait": "Nap."}))
    assert [(tool["name"], tool["description"]) for tool in model.request()["tools"]] == [("wait", "Nap.")]


@pytest.mark.parametrize(("extra", "reason"), [({}, "no usable reply"), ({"error": {"message": "No GPU"}}, "No GPU")])
def test_a_200_without_choices_is_retried_a_few_times_and_then_gives_the_providers_reason(api, extra, reason):
    with MockProvider(lambda request: Raw(json.dumps({"choices": None, **extra}))) as provider:
        api.post("/models", name="odd", provider="openai-compatible", model_id="m", base_url=provider.url)
        run = api.reaches(api.send(api.agent(model="odd", retry={"max_retries": 2, "initial_delay": 0})), "failed")
    assert (len(provider.requests), reason in run["error"]) == (3, True), run["error"]


def test_a_lost_model_call_goes_out_again_as_another_attempt_under_the_same_key(api, model, connect):
    api.send(api.agent())
    first = TaskId.parse(model.request()["task_id"])
    model.close()
    second = TaskId.parse(connect(capabilities=["llm"]).request()["task_id"])

    assert (second.key, second.attempt) == (first.key, 2)


def test_a_key_that_the_provider_repeats_is_not_on_the_runs_page(api, admin):
    api.post("/credentials", name="own", secret=(secret := "sk-very-secret-0123456789"))
    with MockProvider(lambda request: HttpError(401, f"Incorrect API key: {request.key}")) as provider:
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url, "credential": "own"}
        api.post("/models", name="hosted", **entry)
        run = api.reaches(api.send(api.agent(model="hosted")), "failed")

    page = Person(admin, "admin").sees(f"runs/{run['id']}")
    assert ("Incorrect API key" in page, secret in page) == (True, False)
