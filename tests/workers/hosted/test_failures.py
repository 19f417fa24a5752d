"""Each way in which a model call can fail gives one `Failure` of the right type, after exactly one request."""

import base64
import gzip
import json
import socket
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from handrail.ai import request as translation
from handrail.redaction import redact
from handrail.wire import MIB, Failure, OfferedTool, Usage
from tests.support.provider import Call, HttpError, Raw, Reply
from tests.workers.hosted.conftest import KEY, every_provider

EVENTS = {"Content-Type": "text/event-stream"}


@every_provider
@pytest.mark.parametrize("status", [400, 408, 429, 503])
def test_an_http_error_is_reported_and_never_retried(hosted, provider, kind, status):
    provider.respond = lambda request: HttpError(status, "Not now.", {"Retry-After": "7"})

    assert hosted.call(kind) == Failure(f"The provider answered {status}: Not now.", "http", status, 7)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("header", ["-5", "inf", "nan", "soon"])
def test_a_senseless_retry_after_is_ignored(hosted, provider, header):
    provider.respond = lambda request: HttpError(429, headers={"Retry-After": header})

    assert not hosted.call().retry_after


@every_provider
def test_a_gateways_error_page_is_quoted_within_bounds(hosted, provider, kind):
    provider.respond = lambda request: Raw("<h1>Bad gateway</h1>" + "x" * 100_000, 502, {"Content-Type": "text/html"})

    failure = hosted.call(kind)

    assert (failure.error_type, failure.http_status) == ("http", 502)
    assert "Bad gateway" in failure.error
    assert len(failure.error) == 2000


@pytest.mark.parametrize(
    "raw",
    [
        "prompt is too long: 250000 tokens > 200000 maximum",
        '{"error": {"message": "Too long.", "code": "context_length_exceeded"}}',
        "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
    ],
)
def test_a_relayed_overflow_is_an_overflow(hosted, provider, raw):
    provider.respond = lambda request: Raw({"error": {"message": "Provider error", "metadata": {"raw": raw}}}, 400)

    assert hosted.call().error_type == "overflow"


def test_a_relayed_error_gives_the_reason_of_the_provider_behind(hosted, provider):
    error = {"message": "Provider returned error", "metadata": {"raw": "No such region"}}
    provider.respond = lambda request: Raw({"error": error}, 400)

    assert hosted.call().error == "The provider answered 400: Provider returned error: No such region"


@pytest.mark.parametrize(
    ("kind", "answer", "error_type"),
    [
        ("openai", HttpError(429, "You exceeded your current quota.", code="insufficient_quota"), "quota"),
        ("anthropic", HttpError(402, "Your credit balance is too low.", code="billing_error"), "quota"),
        ("openai", HttpError(400, "Too long.", code="context_length_exceeded"), "overflow"),
        ("anthropic", HttpError(400, "prompt is too long: 250000 tokens > 200000 maximum"), "overflow"),
        ("anthropic", HttpError(413, "Request exceeds the maximum size", code="request_too_large"), "overflow"),
        (
            "google",
            HttpError(400, "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."),
            "overflow",
        ),
        ("openai-compatible", Raw({"error": {"message": "No.", "type": "exceed_context_size_error"}}, 400), "overflow"),
    ],
)
def test_errors_that_waiting_cannot_cure_have_kinds_of_their_own(hosted, provider, kind, answer, error_type):
    provider.respond = lambda request: answer

    assert hosted.call(kind).error_type == error_type


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131_072),
        ("You passed 9000 input tokens. However, the model's context length is only 8192 tokens.", 8192),
        ("This model's maximum context length is 4,096 tokens. However, you requested 5000 tokens.", 4096),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        ("The decoder prompt (length 9000) is longer than the maximum model length of 8192.", 8192),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096),
        ("prompt is too long: 250000 tokens > 200000 maximum", 200_000),
        ("The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193. Given: 9000", 8193),
        ("Your request exceeded model token limit: 262144", 262_144),
        ("prompt token count of 140000 exceeds the limit of 128000", 128_000),
        ("Your input exceeds the context window of this model.", None),
        ("Input is too long for requested model.", None),
        ("Please reduce the length of the messages or completion.", None),
        ("invalid params, context window exceeds limit", None),
        ("The number of tokens to keep from the initial prompt is greater than the context length", None),
    ],
)
def test_an_overflow_is_known_in_any_providers_words(hosted, provider, message, window):
    provider.respond = lambda request: HttpError(400, message)

    failure = hosted.call()

    assert (failure.error_type, failure.http_status, failure.context_tokens) == ("overflow", 400, window)


@pytest.mark.parametrize(
    "answer",
    [
        HttpError(400, "max_tokens is too large: 16000. This model supports at most 4096 completion tokens."),
        HttpError(400, "Invalid 'tools[0].function.name': string too long."),
        HttpError(429, "This request would exceed the limit: input tokens per minute exceed 30,000."),
        Raw({"detail": "Field required", "input": "Why is my prompt too long?"}, 422),
    ],
)
def test_an_error_that_only_sounds_like_an_overflow_keeps_its_status(hosted, provider, answer):
    provider.respond = lambda request: answer

    failure = hosted.call()

    assert (failure.error_type, failure.http_status) == ("http", answer.status)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("openai", "Invalid 'tools': array too long. Expected an array with maximum length 128."),
        ("openai-compatible", "'tools' : maximum number of items is 128"),
        ("google", "At most 128 function declarations can be specified."),
    ],
)
def test_too_many_tools_names_the_count_and_the_setting(hosted, provider, kind, message):
    provider.respond = lambda request: HttpError(400, message)

    failure = hosted.call(kind, tools=tuple(OfferedTool(f"tool_{number}", "", {}) for number in range(130)))

    assert failure.error_type == "refused"
    assert all(words in failure.error for words in ("130 tools", "`tools` setting", message))


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
        (400, "this model does not support image input"),
        (400, "Qwen/Qwen3-8B is not a multimodal model"),
    ],
    ids=["llama.cpp", "Ollama", "vLLM"],
)
def test_a_model_that_reads_no_pictures_is_not_retried_and_the_error_names_the_setting(
    hosted, provider, status, message
):
    provider.respond = lambda request: HttpError(status, message)

    failure = hosted.call("openai-compatible")

    assert failure.error_type == "refused"
    assert all(words in failure.error for words in ("`reads`", message))


@every_provider
@pytest.mark.parametrize("ending", [{"cut": True}, {"drop": True}])
def test_a_stream_that_ends_early_is_a_failure(hosted, provider, kind, ending):
    provider.respond = lambda request: Reply("I will", [Call("refund", {"amount": 1})], **ending)

    failure = hosted.call(kind)

    assert (failure.error_type, failure.usage) == ("transport", None)
    assert len(provider.requests) == 1


@every_provider
@pytest.mark.parametrize(
    "answer", [Raw({}), Raw({"choices": None}), Raw(""), Raw("<html>Sign in</html>"), Raw("data: {oops\n\n"), Reply("")]
)
def test_a_200_with_nothing_usable_is_empty(hosted, provider, kind, answer):
    provider.respond = lambda request: answer

    assert hosted.call(kind).error_type == "empty"


@pytest.mark.parametrize("wrap", [Raw, lambda body: Raw(f"data: {body}\n\n", headers=EVENTS)])
def test_a_200_that_holds_an_error_gives_its_reason(hosted, provider, wrap):
    provider.respond = lambda request: wrap(json.dumps({"choices": None, "error": {"message": "Upstream is asleep"}}))

    failure = hosted.call()

    assert failure.error_type == "empty"
    assert failure.error.endswith(": Upstream is asleep")


def test_an_error_inside_a_stream_counts_as_its_status(hosted, provider):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.respond = lambda request: Raw(f"event: error\ndata: {json.dumps(error)}\n\n", headers=EVENTS)

    assert hosted.call("anthropic") == Failure("The provider answered 529: Overloaded", "http", 529)


@every_provider
def test_a_filtered_reply_is_not_worth_retrying(hosted, provider, kind):
    provider.respond = lambda request: Reply(finish="filtered")

    assert hosted.call(kind).error_type == "refused"


@every_provider
def test_the_deadline_covers_a_stream_that_has_begun(hosted, provider, kind):
    hosted.call(kind)  # The import would otherwise use up the deadline.
    provider.respond = lambda request: Reply("So far", hold=provider.gate())

    failure = hosted.call(kind, settings={"timeout": 0.2})

    assert failure == Failure("The model didn't finish within 0.2 s (model_settings.timeout).", "timeout")


@every_provider
def test_an_endpoint_that_is_down_is_a_transport_failure(hosted, kind):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"

        failure = hosted.call(kind, endpoint={"base_url": url})

    assert failure.error_type in ("transport", "timeout")
    assert failure.usage == Usage()


@every_provider
def test_a_blocked_call_used_nothing(hosted_with, kind):
    assert hosted_with(allow_private=False).call(kind).usage == Usage()


@every_provider
def test_an_unusable_reply_is_reported_with_what_it_used(hosted, provider, kind):
    provider.respond = lambda request: Reply(thinking="Hmm", input_tokens=70, output_tokens=30)

    failure = hosted.call(kind)

    assert (failure.error_type, failure.usage) == ("empty", Usage(70, 30))


@every_provider
def test_a_redirect_is_not_followed(hosted, provider, kind):
    provider.respond = lambda request: Raw("", 307, {"Location": provider.url + request.path})

    failure = hosted.call(kind)

    assert (failure.error_type, failure.http_status, len(provider.requests)) == ("refused", 307, 1)


@every_provider
def test_a_reply_is_bounded_by_what_it_swells_to(hosted, provider, kind):
    provider.respond = lambda request: Raw(gzip.compress(b"x" * 2 * MIB), headers={"Content-Encoding": "gzip"})

    failure = hosted.call(kind, max_tokens=16)

    assert failure == Failure(f"The reply is larger than the limit of {MIB + 16 * 1024} bytes.", "refused", began=True)


@pytest.mark.parametrize(
    ("endpoint", "advice"),
    [
        ({"provider": "abacus"}, "The providers are"),
        ({"api_key": "sk-first\nsk-second"}, "Enter it again"),
        ({"base_url": "http://127.0.0.1:port"}, "port"),
    ],
)
def test_a_model_that_can_never_work_is_refused_with_advice(hosted, endpoint, advice):
    failure = hosted.call(endpoint=endpoint)

    assert failure.error_type == "refused"
    assert advice in failure.error


def test_a_compatible_model_without_a_url_does_not_send_its_key_to_openai(hosted, provider, monkeypatch):
    monkeypatch.setattr("handrail_server.workers.hosted.models.providers.openai.URL", provider.url)

    assert hosted.call(endpoint={"base_url": None}) == Failure(
        "An openai-compatible model needs a base_url.", "refused", usage=Usage()
    )
    assert provider.requests == []


def test_a_task_without_a_vault_model_is_refused(hosted):
    failure = hosted.run(hosted.service.serve_model(replace(hosted.task(), endpoint=None), print))

    assert failure == Failure(
        "The hosted worker serves only vault models, and 'main' is not one.", "refused", usage=Usage()
    )


@every_provider
def test_a_401_that_repeats_the_key_does_not_pass_it_on(hosted, provider, kind):
    provider.respond = lambda request: HttpError(401, f"Incorrect API key provided: {request.key}.")

    assert hosted.call(kind).error == "The provider answered 401: Incorrect API key provided: [redacted]."


@every_provider
def test_a_401_for_a_model_without_a_credential_says_that_it_has_none(hosted, provider, kind):
    provider.respond = lambda request: HttpError(401, "Invalid key.")

    error = hosted.call(kind, endpoint={"api_key": None}).error

    assert error == "The model has no credential. Give it one. The provider answered 401: Invalid key."


def test_a_bug_is_logged_and_reported_without_the_key(hosted, monkeypatch, caplog):
    monkeypatch.setattr(translation, "parameters", lambda task, tools, model: {}[task.endpoint.api_key])

    failure = hosted.call()

    assert failure.error == "The model call failed with KeyError: '[redacted]'"
    assert "KeyError: '[redacted]'" in caplog.text
    assert KEY not in caplog.text


@pytest.mark.parametrize(
    "echo",
    [
        KEY.upper(),
        KEY[:20],
        KEY.replace("/", "\\/"),
        quote(KEY, safe=""),
        KEY.encode().hex(),
        base64.b64encode(KEY.encode()).decode(),
    ],
)
def test_a_key_is_removed_in_any_encoding(echo):
    assert redact(f"Got {echo}, sorry", KEY) == "Got [redacted], sorry"


@pytest.mark.parametrize("prefix", ["Bearer ", "api:", "user:", "me:"])
def test_a_key_is_removed_from_inside_longer_base64(prefix):
    left = redact(base64.b64encode(f"{prefix}{KEY}\n".encode()).decode(), KEY).replace("[redacted]", "")

    assert len(left) <= len(prefix) * 4 // 3 + 6


def test_a_short_key_is_removed_without_garbling_other_words():
    assert redact("The latest key, 'test', is wrong", "test") == "The latest key, '[redacted]', is wrong"
