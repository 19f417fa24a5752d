"""The mock provider is as strict as real providers. The other tests depend on that."""

import httpx2
import pytest

from handrail.wire import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tests.support.provider import MockProvider

USER = {"role": "user", "content": "Hi"}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Done"}


def calling(name="look", arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}}]}


def post(provider, messages):
    body = httpx2.Request("POST", provider.url, json={"model": "any", "messages": messages}).content
    with httpx2.Client(trust_env=False, verify=False) as client:
        return client.post(f"{provider.url}/v1/chat/completions", content=body.replace(b"LONE", b"\\ud800"))


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([USER, calling(), USER], "unanswered"),
        ([USER, calling(), USER, RESULT], "unanswered"),
        ([USER, RESULT], "orphaned"),
        ([USER, calling(), RESULT, RESULT], "orphaned"),
        ([USER, calling(), RESULT, calling(), RESULT], "repeated"),
        ([USER, calling(arguments='{"a":"x'), RESULT], "not JSON"),
        ([USER, calling(name="calendar.list"), RESULT], "bad tool name"),
        ([USER, calling(), RESULT, USER], "role 'user' after role 'tool'"),
        ([USER, USER], "role 'user' after role 'user'"),
        ([calling(), RESULT], "open with a user message"),
        ([{"role": "user", "content": "LONE"}], "lone surrogate"),
    ],
)
def test_a_request_that_a_real_provider_refuses_gets_400(provider, messages, fault):
    response = post(provider, messages)

    assert response.status_code == 400
    assert fault in response.json()["error"]["message"]
    assert fault in provider.faults[0]


@pytest.mark.parametrize("kind", ["openai-responses", "anthropic", "google"])
def test_every_dialect_is_as_strict(hosted, kind):
    turn = [AssistantMessage("", (ToolCall("a", "look.up", {}),)), ToolMessage("a", "look.up", "Done")]

    assert hosted.call(kind, messages=[UserMessage("Hi"), *turn]).http_status == 400


def test_a_client_that_does_not_stream_gets_a_whole_reply(provider):
    provider.respond = lambda request: f"{request.input}: {request.results[0].text}"

    assert post(provider, [USER, calling(), RESULT]).json()["choices"][0]["message"]["content"] == "Hi: Done"


def test_a_mistake_in_the_respond_function_fails_the_test():
    with pytest.raises(IndexError), MockProvider(lambda request: request.results[0]) as provider:
        post(provider, [USER])
