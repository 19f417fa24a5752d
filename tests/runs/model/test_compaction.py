"""Histories that outgrow their model's window."""

import contextlib

import pytest
from django.db.models import Sum
from django.db.models.functions import Length

from handrail import Worker
from handrail_server.runs.models import Event
from tests.support.provider import Call, MockProvider, Raw, Reply
from tests.support.sdk import working
from tests.support.windowed import Windowed
from tests.support.worker import call, tool

TASK = "Read every page."


@pytest.fixture
def reader(api):
    """Starts a run that makes `turns` turns of calls, against a provider with that window."""

    def read(page: int, size: int) -> str:
        """Reads a page."""
        return f"Page {page}. ".ljust(size, "x")

    with contextlib.ExitStack() as stack:
        (worker := Worker(api.url, api.key)).tool(read)
        stack.enter_context(working(worker))

        def start(turns, *, size=5000, at_once=1, says="", window=8000, entry=None, **definition):
            def step(request):
                if (turn := len(model.steps)) > turns:
                    return Reply("All read.")
                return Reply(says, [Call("read", {"page": turn * 100 + n, "size": size}) for n in range(at_once)])

            model = Windowed(window, step)
            model.provider = stack.enter_context(MockProvider(model))
            entry = {"context_tokens": window, "output_tokens": 500} if entry is None else entry
            prices = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
            url = model.provider.url
            api.post(
                "/models", name="small", provider="openai-compatible", model_id="m", base_url=url, **entry, **prices
            )
            definition = {"system_prompt": "Be thorough.", "tools": ["read"], "compaction": {}} | definition
            model.agent = api.agent(model="small", max_steps=500, **definition)
            return model, api.send(model.agent, TASK, conversation_key="k")

        yield start


def texts(request, role):
    return [message.text for message in request.messages if message.role == role]


def test_old_large_results_are_stubbed_oldest_first_and_no_summary_is_paid_for_while_that_is_enough(api, reader):
    model, run_id = reader(8)
    api.reaches(run_id, "completed")
    stubbed = [text.startswith("[Shortened") for text in texts(model.steps[-1], "tool")]
    assert (stubbed[0], stubbed[-1], stubbed) == (True, False, sorted(stubbed, reverse=True))
    assert "5000 characters, and began:] Page 100." in texts(model.steps[-1], "tool")[0]
    assert (len(stubbed), model.summaries, model.refused) == (8, [], [])
    assert not any("[Shortened" in text for text in texts(model.steps[4], "tool")), "it began before 80%"


def test_a_summary_replaces_all_but_a_tail_and_is_charged_and_visible(api, reader):
    model, run_id = reader(14, size=100, says="Thinking. " * 300)
    run, last = api.reaches(run_id, "completed"), model.steps[-1]

    summary, _, task = last.input.rpartition("\n\n")
    assert (summary.endswith(f"Summary {len(model.summaries)}."), task, last.system) == (True, TASK, "Be thorough.")
    assert last.tools == model.steps[0].tools
    assert last.results[0].text.startswith("Page 1400.")
    assert "Summary 1." in model.summaries[1].input, "each summary folds in the one before"
    assert (model.refused, model.provider.faults) == ([], [])

    compacted = api.events(run_id, "compacted")
    assert [event["summary"].split("\n")[-1] for event in compacted] == ["Summary 1.", "Summary 2."]
    assert all(event["cost_usd"] != "0" for event in compacted)
    assert (run["step"], run["requests"], api.get("/usage")[0]["requests"]) == (15, 17, 17)
    assert len(api.get(f"/agents/{model.agent}/messages", conversation_key="k")) == 30, "the whole history stays"

    for step, sent in enumerate(model.steps, 1):
        seen = api.get(f"/runs/{run_id}/steps/{step}/request")
        assert "\n\n".join(each["content"] for each in seen["messages"]) == "\n\n".join(
            each.text for each in sent.messages
        )
        assert (seen["system_prompt"], seen["max_tokens"]) == (sent.system, sent.max_tokens)
    assert "Its steps are 1 to 15" in api.get(f"/runs/{run_id}/steps/16/request", 404)["error"]


@pytest.mark.parametrize("size", [900, 5000])
def test_where_the_cut_falls_among_ten_parallel_results_calls_and_results_stay_or_go_together(api, reader, size):
    model, run_id = reader(5, size=size, at_once=10)
    api.reaches(run_id, "completed")
    assert model.summaries
    assert (model.refused, model.provider.faults) == ([], [])
    assert all(len(texts(request, "tool")) % 10 == 0 and request.input.endswith(TASK) for request in model.steps)
    assert all(f"Page {100 + n}." in model.summaries[0].input for n in range(10)), (
        "each result is in the summary's view"
    )


def test_a_long_history_from_before_compaction_was_on_is_summarised_piece_by_piece(api, reader):
    model, run_id = reader(12, size=100, says="Thinking. " * 300, window=50_000, compaction=None)
    api.reaches(run_id, "completed")
    model.window = 4000
    api.put(f"/models/{api.get('/models')[0]['id']}", context_tokens=4000)
    api.put(f"/agents/{model.agent}", compaction={})

    api.reaches(api.send(model.agent, "And now?", conversation_key="k"), "completed")
    assert len(model.summaries) >= 3
    read = "".join([each.input for each in model.summaries] + texts(model.steps[-1], "tool"))
    assert [read.count(f"Page {turn}00.") for turn in range(1, 13)] == [1] * 12
    assert (model.steps[-1].input, model.refused) == ("And now?", [])


def test_an_overflow_gets_one_compaction_and_one_more_try_and_the_window_that_it_names_is_kept_to(api, reader):
    model, run_id = reader(12, window=4096, entry={})
    assert api.reaches(run_id, "completed")["retry_count"] == 0
    assert len(model.refused) == 1
    assert [event["overflow"] for event in api.events(run_id, "request_withdrawn")] == [True]


def test_without_compaction_the_failure_names_the_setting(api, reader):
    model, run_id = reader(12, entry={"output_tokens": 500}, compaction=None)
    run = api.reaches(run_id, "failed")
    assert "maximum context length is 8000" in run["error"]
    assert "Set `compaction: {}`" in run["error"]
    assert (run["failure_metadata"]["reason"], len(model.refused)) == ("context_overflow", 1)


def test_a_request_over_a_window_that_the_vault_gives_is_not_sent_to_be_cut_in_silence(api, reader):
    model, run_id = reader(12, window=100_000, entry={"context_tokens": 4000, "output_tokens": 500}, compaction=None)
    assert "Set `compaction: {}`" in api.reaches(run_id, "failed")["error"]
    assert len(model.steps) == 4


@pytest.mark.parametrize("compaction", [None, {}])
def test_a_fixed_prompt_larger_than_the_window_is_named_and_nothing_is_sent(api, reader, compaction):
    model, run_id = reader(1, system_prompt="Rule. " * 6000, compaction=compaction)
    error = api.reaches(run_id, "failed")["error"]
    assert "The system prompt and the 1 tools alone take about 9," in error
    assert ("takes 8,000" in error, model.provider.requests) == (True, [])


def test_a_message_larger_than_the_window_fails_its_run_and_not_the_next(api, reader):
    model, run_id = reader(0)
    api.reaches(run_id, "completed")
    too_long = api.send(model.agent, "Word " * 20_000, conversation_key="k")
    assert "The message takes about 25," in api.reaches(too_long, "failed")["error"]
    api.reaches(api.send(model.agent, "Never mind.", conversation_key="k"), "completed")
    assert (model.steps[-1].input.endswith("\n\nNever mind."), model.refused) == (True, [])


def test_a_second_overflow_in_one_step_fails(api, model):
    run_id = api.send(api.agent(compaction={}))
    for _ in range(2):
        model.fail(model.request(), "litellm.ContextWindowExceededError: too long")
    assert "could not make it fit" in api.reaches(run_id, "failed")["error"]


def test_a_task_too_large_for_its_worker_is_compacted(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("read")], max_frame=40_000)
    run_id = api.send(api.agent(compaction={}, tools=["read"]))
    for _ in range(5):
        worker.calls(call("read"))
        worker.returns(worker.tool_task(), "x" * 9000)
    worker.finishes()
    api.reaches(run_id, "completed")
    assert "max_frame=40000" in api.events(run_id, "request_withdrawn")[0]["reason"]


def test_a_norns_context_policy_compacts_and_a_cached_worker_gets_the_whole_after_each_rewrite(api, connect):
    worker = connect(capabilities=["llm"], features=["message_cache"])
    config = {"context_policy": {"compact_at": 700, "keep": 2}}
    run_id = api.send(api.agent(tools=["list_agents"], model_config=config), TASK)
    worker.say(worker.request(), "Long. " * 200, call("list_agents"), provider_part="before")
    worker.say(delta := worker.request(), "Long. " * 200, call("list_agents"), provider_part="before")

    compact = worker.request()
    assert ("messages_delta" in delta, compact["purpose"], compact["tools"]) == (True, "compact", [])
    api.post(f"/runs/{run_id}/steer", message="Hurry")
    worker.say(compact, "Listed once.")

    whole = worker.request()
    assert [message["role"] for message in whole["messages"]] == ["user", "user", "assistant", "tool", "user"]
    assert (whole["messages"][-1]["content"], "provider_part" in str(whole)) == ("Hurry", False)
    worker.say(whole, "Done.")
    api.reaches(run_id, "completed")


def test_storage_grows_linearly_over_a_hundred_calls_with_five_kilobyte_results(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("read")], features=["message_cache"])
    run_id = api.send(api.agent(max_steps=101, compaction={}))
    stored = []
    for turn in range(100):
        worker.calls(call("read", page=turn))
        worker.returns(worker.tool_task(), "x" * 5000)
        if turn in (49, 99):
            sizes = Event.objects.filter(run_id=run_id).aggregate(a=Sum(Length("data")), b=Sum(Length("message")))
            stored.append(sum(sizes.values()))
    assert stored[1] < 100 * 6500
    assert stored[1] < 2.05 * stored[0]


def test_a_result_that_fits_beside_a_large_prompt_is_shown_before_it_is_summarised(api, reader):
    model, run_id = reader(3, size=4500, window=10_000, entry={"context_tokens": 10_000}, system_prompt="Rule. " * 2750)
    api.reaches(run_id, "completed")
    assert ([len(request.results[0].text) for request in model.steps[1:]], model.refused) == ([4500] * 3, [])


def test_a_summary_of_dense_text_that_overflows_is_halved_until_it_fits(api, connect):
    worker = connect(capabilities=["llm", "tools"], tools=[tool("read")])
    run_id = api.send(api.agent(compaction={}, tools=["read"], model_settings={"thinking": False, "max_tokens": 500}))
    worker.calls(call("read"))
    worker.returns(worker.tool_task(), "1234,5678," * 2300)
    sizes = []
    while (size := len(str((task := worker.request())["messages"]))) > 8000:
        sizes.append(size)
        worker.fail(task, "This model's maximum context length is 8000 tokens.", error_type="overflow")
    assert (len(sizes), task["purpose"], task["settings"]) == (3, "compact", {"thinking": False})
    worker.say(task, "Digits.")
    worker.finishes()
    api.reaches(run_id, "completed")


def test_the_catalogues_window_refuses_nothing_before_the_endpoint_has_been_asked(api):
    with MockProvider() as provider:
        provider.models = [{"id": "gpt-4", "context_length": 131_072}]
        api.post("/models", name="large", provider="openai-compatible", model_id="gpt-4", base_url=provider.url)
        api.reaches(api.send(api.agent(model="large"), "Word " * 8000), "completed")


def after_a_long_message(api, model, **definition):
    agent = api.agent(**definition)
    api.send(agent, "Long " * 2000, conversation_key="k")
    model.finishes()
    return api.send(agent, conversation_key="k")


@pytest.mark.parametrize(
    "failure",
    [
        {"error": "Die Eingabe ist zu groß.", "error_type": "http", "http_status": 400},
        {"error": "No.", "error_type": "http", "http_status": 413},
        {"error": "litellm.BadRequestError: This model's maximum prompt length is 131072"},
    ],
)
def test_a_refused_request_that_may_be_too_long_is_compacted_whatever_the_error_says(api, model, failure):
    run_id = after_a_long_message(api, model, compaction={})
    model.fail(model.request(), **failure)
    model.say(summary := model.request(), "It was long.")
    model.finishes()
    assert (summary["purpose"], api.reaches(run_id, "completed")["output"]) == ("compact", "Done.")


def test_a_request_that_is_refused_after_that_too_fails_with_the_providers_own_error(api, model):
    run_id = after_a_long_message(api, model, compaction={})
    refusal = {"error": "top_k is not supported", "error_type": "http", "http_status": 400}
    model.fail(model.request(), **refusal)
    model.finishes("It was long.")
    model.fail(model.request(), **refusal)
    run = api.reaches(run_id, "failed")
    assert (run["error"], run["failure_metadata"]["reason"]) == ("top_k is not supported", "model_error")


def test_a_refused_request_with_no_history_to_shorten_is_not_tried_again(api, model):
    run_id = api.send(api.agent(compaction={}), "Long " * 2000)
    model.fail(model.request(), "top_k is not supported", error_type="http", http_status=400)
    assert api.reaches(run_id, "failed")["requests"] == 1


def test_a_prompt_that_a_filter_refused_is_not_summarised_and_sent_again(api):
    refusal = {"error": {"code": "content_filter", "message": "The prompt was filtered."}}
    with MockProvider(lambda request: Raw(refusal, 400) if request.input == "Hello" else "Done.") as provider:
        api.post("/models", name="azure", provider="openai-compatible", model_id="chat", base_url=provider.url)
        agent = api.agent(model="azure", compaction={})
        api.reaches(api.send(agent, "Long " * 2000, conversation_key="k"), "completed")
        run = api.reaches(api.send(agent, conversation_key="k"), "failed")
    assert (run["error"], run["requests"]) == ("The provider answered 400: The prompt was filtered.", 1)
