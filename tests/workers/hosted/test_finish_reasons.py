"""A reply's finish reason decides whether it is used, and what it costs."""

import pytest

from handrail.wire import Usage
from tests.support.provider import Call, Raw, Reply
from tests.support.provider.chunks import chunk, stream
from tests.workers.hosted.conftest import every_provider

USED = {"input_tokens": 70, "output_tokens": 30}


@pytest.mark.parametrize(
    ("kind", "finish", "error_type"),
    [
        ("anthropic", "refusal", "refused"),
        ("anthropic", "pause_turn", "refused"),
        ("anthropic", "a_reason_from_next_year", "refused"),
        ("anthropic", "model_context_window_exceeded", "overflow"),
        ("google", "SAFETY", "refused"),
        ("google", "RECITATION", "refused"),
        ("google", "BLOCKLIST", "refused"),
        ("google", "PROHIBITED_CONTENT", "refused"),
        ("google", "SPII", "refused"),
        ("google", "LANGUAGE", "refused"),
        ("google", "OTHER", "refused"),
        ("google", "MALFORMED_FUNCTION_CALL", "empty"),
        ("openai", "content_filter", "refused"),
        ("openai-responses", "content_filter", "refused"),
        ("openai-responses", "max_messages", "refused"),
        ("openai-responses", "", "refused"),
        ("openai-compatible", "guardrail_intervened", "refused"),
        ("openai-compatible", "a_reason_from_next_year", "refused"),
        ("openai-compatible", "model_length", "overflow"),
        ("openai-compatible", "insufficient_system_resource", "empty"),
        ("openai-compatible", "error", "empty"),
    ],
)
def test_a_reply_that_did_not_end_well_is_a_failure_with_its_reason_and_usage(
    hosted, provider, kind, finish, error_type
):
    provider.respond = lambda request: Reply("I will", [Call("refund", {"amount": 1})], finish=finish, **USED)

    failure = hosted.call(kind)

    assert (failure.error_type, failure.usage) == (error_type, Usage(70, 30))
    assert failure.error.endswith(f": {finish or 'incomplete'}")


@pytest.mark.parametrize(("finish", "read"), [("eos", "stop"), ("eos_token", "stop"), ("max_tokens", "length")])
def test_other_servers_words_for_a_usual_ending_are_known(either, provider, finish, read):
    provider.respond = lambda request: Reply("Hi", finish=finish)

    assert either.call().finish_reason == read


@every_provider
@pytest.mark.parametrize("text", ["", "Once upon a \n"])
def test_a_reply_that_ran_out_of_tokens_is_passed_on_exactly_with_its_usage(hosted, provider, kind, text):
    provider.respond = lambda request: Reply(text, thinking="Hmm", finish="length", **USED)

    reply = hosted.call(kind)

    assert (reply.content, reply.finish_reason, reply.usage) == (text, "length", Usage(70, 30))


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
MESSAGE_START = {"type": "message_start", "message": MESSAGE | {"usage": {"input_tokens": 9, "output_tokens": 1}}}
RESPONSE = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
CREATED = {"type": "response.created", "response": RESPONSE | {"status": "in_progress"}}
FAILED = RESPONSE | {"status": "failed", "error": {"code": "server_error", "message": "Overloaded"}}


def is_free(failure):
    """As the engine decides it."""
    return failure.usage == Usage() or (failure.usage, failure.began, failure.error_type) == (None, False, "http")


@pytest.mark.parametrize(
    ("kind", "events"),
    [
        ("anthropic", [OVERLOADED]),
        ("anthropic", [MESSAGE_START, {"type": "ping"}, OVERLOADED]),
        ("google", [{"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}]),
        ("openai", [{"error": {"type": "server_error", "message": "Overloaded"}}]),
        ("openai-responses", [CREATED, {"type": "error", "code": "server_is_overloaded", "message": "Overloaded"}]),
        ("openai-responses", [CREATED, {"type": "response.failed", "response": FAILED}]),
        ("openai-responses", [CREATED, {"type": "error", "code": "busy", "message": "Overloaded"}]),
    ],
)
def test_an_error_before_any_output_is_free_and_retried(hosted, provider, kind, events):
    provider.respond = lambda request: stream(*events, done=False)

    failure = hosted.call(kind)

    assert is_free(failure)
    assert "Overloaded" in failure.error
    assert failure.error_type == "empty" or failure.http_status >= 500


@pytest.mark.parametrize("error", [{"message": "Overloaded"}, {"code": 503, "message": "Overloaded"}, "Overloaded"])
def test_an_error_in_a_stream_is_free_only_until_the_model_has_written(either, provider, error):
    def failure_after(*chunks):
        provider.respond = lambda request: stream(chunk(role="assistant"), *chunks, {"error": error})
        return either.call()

    call = {"index": 0, "id": "a", "function": {"name": "refund", "arguments": "{"}}

    assert is_free(failure_after())
    for written in (chunk(content="I"), chunk(reasoning_content="Hmm"), chunk(tool_calls=[call])):
        failure = failure_after(written)
        assert (failure.began, failure.usage, failure.error_type in ("empty", "http")) == (True, None, True)


def test_a_200_whose_whole_body_is_an_error_is_free(hosted, provider):
    provider.respond = lambda request: Raw({"error": {"message": "Overloaded"}})

    assert is_free(hosted.call())
