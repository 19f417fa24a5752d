"""Model tasks that are not a turn of a run: asking for limits, and summarising."""

import socket

import pytest
from msgspec.structs import replace

from handrail.wire import MessagesDelta, ModelLimits, ModelReply, UserMessage
from handrail.worker.message_cache import MessageCache
from handrail_server.workers.hosted.models import token_limits
from tests.support.provider import Raw
from tests.workers.hosted.conftest import KEY

OTHER = {"id": "other", "context_length": 1, "max_completion_tokens": 1}


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ([OTHER, {"id": "local-model", "context_length": 8000, "max_completion_tokens": 500}], (8000, 500)),
        ([{"context_length": 8000, "top_provider": {"max_completion_tokens": 500}}], (8000, 500)),
        ([{"context_length": None, "top_provider": {"context_length": 8000}}], (8000, None)),
        ([{"id": "/models/qwen", "max_model_len": 8000}], (8000, None)),
        ([{"meta": {"n_ctx_train": 131072}}], (None, None)),
        ([{"context_length": True, "max_model_len": -1, "n_ctx": 2**40, "max_output_tokens": 9}], (None, 9)),
        ([OTHER, OTHER, "local-model"], (None, None)),
        (Raw("<html>Sign in</html>"), (None, None)),
        (Raw({"data": 7}), (None, None)),
        (Raw({"data": [OTHER]}, 401), (None, None)),
        (None, (None, None)),
    ],
)
def test_limits_come_from_the_endpoints_list_and_call_no_model(hosted, provider, models, expected):
    provider.models = models

    assert hosted.call(purpose="limits") == ModelReply(limits=ModelLimits(*expected))
    assert ([(listing.path, listing.key) for listing in provider.listings], provider.requests) == (
        [("/models", KEY)],
        [],
    )


def test_a_list_that_is_too_long_tells_nothing(hosted, provider, monkeypatch):
    monkeypatch.setattr(token_limits, "MAX_LIST_BYTES", 10)
    provider.models = [OTHER]

    assert hosted.call(purpose="limits").limits == ModelLimits()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_endpoint_is_worth_asking_again(hosted, provider, status):
    provider.models = Raw("", status)

    assert hosted.call(purpose="limits").http_status == status


def test_an_endpoint_that_is_down_or_silent_is_worth_asking_again(hosted, monkeypatch):
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        endpoint = {"base_url": f"http://127.0.0.1:{mute.getsockname()[1]}"}
        assert hosted.call(purpose="limits", endpoint=endpoint).error_type in ("transport", "timeout")

        mute.listen()
        monkeypatch.setattr(token_limits, "SECONDS", 0.05)
        assert hosted.call(purpose="limits", endpoint=endpoint).error_type == "timeout"


def test_the_scripted_model_summarises_without_a_scene_and_then_still_finds_the_input(hosted):
    script = {"script": [{"when": "refund", "steps": [{"say": "About: {input}"}]}]}

    summary = hosted.call("scripted", endpoint=script, purpose="compact", messages=[UserMessage("A refund")])
    turn = hosted.call("scripted", endpoint=script, messages=[UserMessage(summary.content), UserMessage("My refund")])

    assert "8 characters" in summary.content
    assert summary.usage.input_tokens > 0
    assert turn.content == "About: My refund"


def test_a_summarys_request_leaves_the_cached_history_alone(hosted):
    cache, turn = MessageCache(), hosted.task(run_id=1)
    cache.complete(turn, 100)
    cache.complete(replace(turn, purpose="compact", messages=[UserMessage("Summarise")]), 100)

    whole = cache.complete(replace(turn, messages=[], messages_delta=MessagesDelta(1, 0, [UserMessage("More")])), 100)

    assert whole.messages == [UserMessage("Hi"), UserMessage("More")]
