"""If an endpoint echoes the API key in a successful reply, the key is neither stored nor shown."""

import base64

import pytest

from handrail.redaction import Redactor
from handrail.wire import ProposedCall, to_json
from tests.support.provider import Call, Reply
from tests.support.provider.chunks import chunk, stream
from tests.workers.hosted.conftest import KEY, every_provider

HOLDS_KEY = "its arguments hold the model's own API key, or a part of it."


@every_provider
def test_the_key_is_removed_from_text_calls_and_thinking(hosted, provider, kind):
    call = Call("note", {KEY: [f"Bearer {KEY}"], "count": 7})
    signature = base64.b64encode(KEY.encode()).decode()
    provider.respond = lambda request: Reply(f"It is {KEY}.", [call], thinking=f"I see {KEY}", signature=signature)

    reply = hosted.call(kind)

    assert reply.content == "".join(hosted.streamed) == "It is [redacted]."
    assert reply.tool_calls == (ProposedCall("note", {"[redacted]": ["Bearer [redacted]"], "count": 7}, HOLDS_KEY),)
    assert reply.provider_part is None


def test_the_key_is_removed_from_ids_names_and_a_stream_that_splits_it(either, provider):
    call = {"index": 0, "id": KEY, "function": {"name": KEY, "arguments": f'{{"key": "{KEY}'}}
    chunks = [*(chunk(content=letter) for letter in f"Key: {KEY}"), chunk(tool_calls=[call]), chunk("stop")]
    provider.respond = lambda request: stream(*(each | {"id": f"reply-{KEY}"} for each in chunks))

    reply = either.call()

    assert reply.content == "".join(either.streamed) == "Key: [redacted]"
    assert reply.response_id == "reply-[redacted]"
    assert KEY[:12] not in to_json(reply)


def test_the_key_is_removed_from_behind_json_escapes(hosted, provider):
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in KEY)
    provider.respond = lambda request: Reply(calls=[Call("note", f'{{"key": "{escaped}"}}')])

    assert hosted.call().tool_calls == (ProposedCall("note", {"key": "[redacted]"}, HOLDS_KEY),)


def test_the_key_is_removed_from_a_refusal(either, provider):
    provider.respond = lambda request: stream(chunk(refusal=f"Not with {KEY}"), chunk("stop"))

    assert either.call().error == "The provider declined to answer: Not with [redacted]"


@pytest.mark.parametrize(
    "key",
    [None, "a", "none", "1234", "ollama", "EMPTY", "lm-studio", "not-needed", "sk-no-key-required", "sk-" + "1" * 48],
)
def test_a_placeholder_is_left_in_the_answer(hosted, provider, key):
    provider.respond = lambda request: f"Use {request.key} as a key."

    assert hosted.call(endpoint={"api_key": key}).content == f"Use {key or 'no-key'} as a key."


def test_a_short_key_is_removed_only_where_it_stands_alone():
    assert Redactor("sk-1234").text("task-12345 has sk-1234.") == "task-12345 has [redacted]."


def test_the_prefix_that_all_of_a_providers_keys_share_is_no_secret():
    text = "Such keys begin with sk-ant-api03- and are long."

    assert Redactor("sk-ant-api03-Zq84xTw9LmN3pVr7Ks2Yd").text(text) == text


@pytest.mark.parametrize("key", [KEY, "sk-1234", "s3cret-word"])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 16, 40])
def test_a_stream_reads_the_same_wherever_it_is_split(key, size):
    text = f"İs {key}, {key.encode().hex()}! x{key[3:]} {base64.b64encode(key.encode()).decode()} sk-acme {key}"
    redactor = Redactor(key)

    shown = "".join(redactor.feed(text[at : at + size]) for at in range(0, len(text), size)) + redactor.flush()

    assert shown == Redactor(key).text(text)
    assert shown.count("[redacted]") >= 4
