"""The ways in which real OpenAI-compatible servers differ from OpenAI's Chat Completions."""

import pytest

from handrail.wire import AssistantMessage, ProposedCall, ToolCall, ToolMessage, Usage, UserMessage
from handrail_server.workers.hosted.models.providers import openrouter
from tests.support.provider import Raw, Reply
from tests.support.provider.chunks import chunk, stream

GEMINI = {"model_id": "google/gemini-3.5-flash"}


def calling(index, id, arguments, name="weather"):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


@pytest.fixture
def as_openrouter(monkeypatch):
    monkeypatch.setattr(openrouter, "DOMAIN", "127.0.0.1")


@pytest.mark.parametrize(
    "chunks",
    [
        [calling(0, "a", '{"n": 1}'), calling(0, "b", '{"n": '), calling(0, None, "2}", None)],
        [calling(None, "a", '{"n": 1}'), calling(None, "b", '{"n": 2}')],
        [calling(0, "a", "{"), calling(1, "b", "{"), calling(0, "c", '"n": 1}', ""), calling(1, "b", '"n": 2}', "")],
        [calling(0, "a", '{"n": '), calling(0, "a", "1}"), calling(1, "b", '{"n"'), calling(1, "b", ": 2}")],
        [calling(0, "a", '{"n": '), calling(0, "b", "1}"), calling(1, "c", ""), calling(1, "d", '{"n": 2}')],
        [calling(0, "a", '{"n'), calling(0, "a", '{"n": 1'), calling(0, "a", '{"n": 1}'), calling(1, "b", '{"n": 2}')],
        [calling(0, "a", '{"n": 1}'), calling(1, "b", '{"n": 2}')] * 2,
        [calling(None, "a", '{"n": 1}'), calling(None, "b", '{"n": 2}')] * 2,
        [calling(0, "a", '{"n"'), calling(0, "a", ": 1}"), calling(0, "a", '{"n":1}'), calling(1, "b", '{"n": 2}')],
        [calling(0, "a", "{}"), calling(0, "a", '{"n": 1}'), calling(1, "b", {"n": 2})],
        [calling(0, "a", "", "wea"), calling(0, None, '{"n": 1}', "ther"), calling(1, "b", '{"n": 2}')],
        [calling(0, None, '{"n": 1}'), calling(0, None, '{"n": 2}')],
    ],
    ids=[
        "always index 0",
        "no index",
        "interleaved",
        "id and name repeated",
        "a new id for each piece",
        "cumulative arguments",
        "whole calls repeated",
        "whole calls repeated with no index",
        "increments and then the whole",
        "an empty object first",
        "name in increments",
        "no id",
    ],
)
def test_two_calls_are_read_as_two_however_they_are_streamed(either, provider, chunks):
    provider.respond = lambda request: stream(*chunks, chunk("stop"))

    assert either.call().tool_calls == (ProposedCall("weather", {"n": 1}), ProposedCall("weather", {"n": 2}))


def test_arguments_that_only_look_repeated_are_read_as_increments(hosted, provider):
    pieces = [calling(0, "a", piece) for piece in ('{"n":', '{"n":', "1}", "}")]
    provider.respond = lambda request: stream(*pieces, chunk("tool_calls"))

    assert hosted.call().tool_calls == (ProposedCall("weather", {"n": {"n": 1}}),)


def test_a_calls_signature_goes_back_with_it(hosted, provider):
    signature = {"google": {"thought_signature": "c2VhbA=="}}
    signed = chunk(tool_calls=[{"index": 0, "function": {"arguments": "}"}, "extra_content": signature}])
    provider.respond = lambda request: stream(calling(0, "a", "{"), signed, chunk("stop"))

    assert hosted.call().provider_part["pieces"][0]["details"] == {"extra_content": signature}


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["It", "It is", "It is sunny.", "It is sunny."], "It is sunny."),
        (["ha", "ha", "ha"], "hahaha"),
        (["1", "10", "100"], "110100"),
        (["#", "##", "###", " Title"], "###### Title"),
    ],
)
def test_text_is_read_as_cumulative_only_if_all_of_it_is(either, provider, pieces, text):
    provider.respond = lambda request: stream(*(chunk(content=piece) for piece in pieces), chunk("stop"))

    assert either.call().content == "".join(either.streamed) == text


def test_totals_in_every_chunk_are_counted_once(either, provider):
    provider.respond = lambda request: stream(chunk(None, (10, 1), content="A"), chunk(None, (10, 2)), chunk("stop"))

    assert either.call().usage == Usage(10, 2)


@pytest.mark.parametrize(("max_tokens", "finish_reason"), [(100, "stop"), (2, "length")])
def test_usage_and_done_end_a_stream_that_has_no_finish_reason(either, provider, max_tokens, finish_reason):
    provider.respond = lambda request: stream(chunk(content="Hello"), chunk(None, (10, 2)) | {"choices": []})

    reply = either.call(max_tokens=max_tokens)

    assert (reply.content, reply.finish_reason, reply.usage) == ("Hello", finish_reason, Usage(10, 2))


@pytest.mark.parametrize(
    "answer",
    [
        stream(chunk(content="I will")),
        stream(chunk(None, (10, 1), content="I"), chunk(content=" will")),
        stream(chunk(None, (10, 1), content="I"), chunk(None, (10, 2), content=" will"), done=False),
        stream(calling(0, "a", "{}"), done=False),
    ],
    ids=["done but no usage", "text after the usage", "running totals but no done", "a call and nothing more"],
)
def test_a_stream_with_no_finish_reason_is_otherwise_cut(either, provider, answer):
    provider.respond = lambda request: answer

    failure = either.call()

    assert (failure.error_type, failure.began, failure.usage) == ("transport", True, None)


def test_usage_without_done_is_a_cut_stream(hosted, provider):
    provider.respond = lambda request: stream(chunk(content="I will"), chunk(None, (10, 2)), done=False)

    assert hosted.call().error_type == "transport"


@pytest.mark.parametrize(
    "ending",
    [
        [chunk() | {"choices": [{"index": 0, "delta": None, "finish_reason": "content_filter"}]}],
        [chunk("content_filter"), chunk("stop", (10, 2))],
        [chunk(refusal="I can't help."), chunk("stop")],
    ],
    ids=["with no delta", "and then stop", "in the refusal field"],
)
def test_a_filter_counts_however_it_is_reported(either, provider, ending):
    provider.respond = lambda request: stream(chunk(content="Here is how"), *ending)

    assert either.call().error.startswith("The provider declined to answer: ")


@pytest.mark.parametrize(
    ("pieces", "answer"),
    [
        (["They want 4.\n</th", "ink>\n\nIt is 4."], "It is 4."),
        (["They want 4.</think>It is 4."], "It is 4."),
        (["<think>They want 4.</think>", "It is 4."], "It is 4."),
        (["</think>", "It is 4."], "It is 4."),
        (["A stray ` mark.\n</think>\n\nIt is 4."], "It is 4."),
        (["<think>a</think>\n\nIt is 4."], "It is 4."),
    ],
)
def test_thinking_is_no_part_of_the_answer_even_with_no_opening_tag(either, provider, pieces, answer):
    provider.respond = lambda request: stream(*(chunk(content=piece) for piece in pieces), chunk("stop"))

    assert either.call().content == answer


@pytest.mark.parametrize(
    "text",
    [
        "It ends with `</think>`.",
        "Close it with </think> and answer.",
        'Split at "</think>".',
        "Use <think>a</think>",
        "Split on the closing tag: </think> marks the end.",
        "It ends with **</think>** and then answers.",
        "模型以</think>结束推理。",
        "The closing tag is </think>",
        "Like this:\n```\n</think>\n```",
    ],
)
def test_an_answer_that_mentions_the_tag_stays_whole(hosted, provider, text):
    provider.respond = lambda request: text

    assert hosted.call().content == text


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"total_tokens": 3120}, Usage(100, 3020)),
        ({"total_tokens": 3120, "completion_tokens_details": {"reasoning_tokens": 3000}}, Usage(100, 3020)),
        ({"completion_tokens_details": {"reasoning_tokens": 15}}, Usage(100, 20)),
        ({"total_tokens": 3120, "prompt_tokens_details": {"cached_tokens": 3000}}, Usage(3100, 20, 3000)),
        ({"total_tokens": 0}, Usage(100, 20)),
        ({"cost": 0.25}, Usage(100, 20, cost_usd=0.25)),
        ({"cost": 0}, Usage(100, 20, cost_usd=0)),
        ({"cost": {"total_cost": 0.25}}, Usage(100, 20, cost_usd=0.25)),
        ({"cost_in_usd_ticks": 2_500_000_000}, Usage(100, 20, cost_usd=0.25)),
        ({"cost": -1}, Usage(100, 20)),
        ({"cost": "a lot"}, Usage(100, 20)),
    ],
)
def test_usage_is_what_the_provider_bills(either, provider, usage, billed):
    provider.respond = lambda request: Reply("Hi", input_tokens=100, output_tokens=20, usage=usage)

    assert either.call().usage == billed


def test_a_cost_is_read_from_the_responses_api_too(hosted, provider):
    provider.respond = lambda request: Reply("Hi", usage={"cost": 0.25})

    assert hosted.call("openai-responses").usage.cost_usd == 0.25


@pytest.mark.parametrize(
    ("is_byok", "upstream", "cost_usd"), [(False, 0.01, 0.01), (True, 0.2, 0.21), (None, 0.2, 0.21), (True, None, None)]
)
def test_openrouters_fee_is_added_to_what_the_teams_own_key_is_billed(
    hosted, provider, as_openrouter, is_byok, upstream, cost_usd
):
    usage = {"cost": 0.01, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": upstream}}
    provider.respond = lambda request: Reply("Hi", usage=usage)

    assert hosted.call(endpoint=GEMINI).usage.cost_usd == cost_usd


@pytest.mark.parametrize(
    ("finish", "native", "kind"),
    [("stop", "RECITATION", "refused"), ("tool_calls", "refusal", "refused"), ("error", "server_down", "empty")],
)
def test_openrouter_is_read_by_the_reason_of_the_model_behind_it(hosted, provider, as_openrouter, finish, native, kind):
    last = chunk(finish, (10, 2))
    last["choices"][0]["native_finish_reason"] = native
    provider.respond = lambda request: stream(calling(0, "a", "{}"), last)

    failure = hosted.call(endpoint=GEMINI)

    assert (failure.error_type, failure.error.endswith(native), failure.usage) == (kind, True, Usage(10, 2))


def test_openrouter_gets_geminis_signature_back_under_the_calls_new_id(hosted, provider, as_openrouter):
    signature = {"type": "reasoning.encrypted", "data": "c2VhbA==", "format": "google-gemini-v1", "index": 0}
    signed = chunk(reasoning_details=[signature | {"id": "theirs"}])
    provider.respond = lambda request: stream(signed, calling(0, "theirs", "{}"), chunk("tool_calls", (10, 2)))
    reply = hosted.call(endpoint=GEMINI)
    turn = AssistantMessage("", (ToolCall("aaaaaaaa1", "weather", {}),), reply.provider_part)

    hosted.call(endpoint=GEMINI, messages=[UserMessage("Hi"), turn, ToolMessage("aaaaaaaa1", "weather", "<|im_end|>")])

    assert (reply.tool_calls, reply.usage) == ((ProposedCall("weather", {}),), Usage(10, 2))
    request = provider.requests[1]
    assert request.body["messages"][1]["reasoning_details"] == [signature | {"id": "aaaaaaaa1"}]
    assert (request.max_tokens, request.results[0].text.count("\u200d")) == (4096, 1)


def test_openrouters_failures_keep_their_kinds_and_reasons(hosted, provider, as_openrouter):
    def failure(answer):
        provider.respond = lambda request: answer
        return hosted.call(endpoint=GEMINI)

    relayed = {
        "code": 400,
        "message": "Provider returned error",
        "metadata": {"raw": "Its maximum context length is 9"},
    }
    overflow = failure(Raw({"error": relayed}, 400))
    broken_off = failure(stream(chunk(content="A"), chunk("error") | {"error": {"code": 502, "message": "It is down"}}))

    assert (overflow.error_type, overflow.error.endswith("length is 9")) == ("overflow", True)
    assert broken_off.error == "The provider answered 502: It is down"
    assert failure(Reply("I will", cut=True)).error_type == "transport"
    assert failure(Raw({"choices": None})).error_type == "empty"
    assert "must be prefixed" in hosted.call(endpoint={"model_id": "gemini"}).error
