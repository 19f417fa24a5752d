"""`/chat/completions` and `/models`: what a request can say, and what is refused."""

import base64
import json

import httpx2
import openai
import pytest

from handrail_server.runs.models import File, Run
from tests.openai_api.program import HELLO, TOOLS, calls_of, error_of, message_of, read_by, text_of, user, with_results
from tests.support.files import picture
from tests.support.provider import Call, MockProvider, Reply
from tests.support.vault import Vault
from tests.support.worker import call

PNG = picture()


def image(content=PNG):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(content).decode()}"}}


def test_a_vault_model_answers_whole_and_streamed_and_the_requests_are_one_run(api, program_with):
    with MockProvider() as provider:
        vault = Vault(api, provider)
        vault.add("small", Reply("On it.", [Call("pay", {"amount": 5})]), Reply("It is paid.", cached_tokens=4))
        api.agent("helper", model="small", system_prompt="Be kind.")
        program, history = program_with(), [{"role": "system", "content": "Be brief."}, HELLO]
        options = {"user": "ann", "temperature": 0.5, "max_completion_tokens": 99, "metadata": {"shop": "north"}}

        first = program.asks(*history, **options)
        assert (text_of(first), calls_of(first)) == ("On it.", [("pay", {"amount": 5})])
        second = program.streams(
            *history, *with_results(first, "OK"), stream_options={"include_usage": True}, **options
        )
        assert text_of(second) == "It is paid."

    done = second.result()
    assert [each.result().choices[0].finish_reason for each in (first, second)] == ["tool_calls", "stop"]
    assert (done.model, done.usage.total_tokens, done.usage.prompt_tokens_details.cached_tokens) == ("helper", 15, 4)
    sent = provider.requests[-1]
    assert (sent.system, sent.max_tokens, sent.body["temperature"]) == ("Be kind.\n\nBe brief.", 99, 0.5)
    assert (list(sent.tools)[-3:], [each.text for each in sent.results]) == (["pay", "wire", "read"], ["OK"])
    (run,) = api.get("/runs")
    assert (run["state"], run["user"], run["trigger_type"]) == ("completed", "ann", "openai")
    assert run["metadata"] == {"shop": "north"}


def test_typed_output_and_a_named_tool_reach_the_model_and_json_has_no_text_from_earlier_steps(api, program, model):
    api.put("/policy", rules=[{"tool": "wire", "verdict": "deny"}])
    schema = {"name": "answer", "schema": {"type": "object"}, "strict": True}
    typed = program.streams(response_format={"type": "json_schema", "json_schema": schema})
    model.say(task := model.request(), "I will wire it.", call("wire"))
    model.finishes('{"ok": false}')
    assert text_of(typed) == '{"ok": false}'
    assert task["settings"]["output"]["schema"] == {"type": "object"}

    forced = program.asks(tool_choice={"type": "function", "function": {"name": "pay"}})
    assert model.calls(call("pay"))["settings"]["tool_choice"] == ["pay"]
    assert calls_of(forced) == [("pay", {})]


def test_a_reply_that_reaches_the_callers_max_tokens_ends_with_length(program, model):
    cut = program.asks(max_tokens=5)
    model.say(model.request(), "Once upon a", finish_reason="length")
    assert (text_of(cut), cut.result().choices[0].finish_reason) == ("Once upon a", "length")


def test_a_picture_reaches_the_model_and_is_stored_once_however_often_the_history_has_it(api, admin, program_with):
    with MockProvider() as provider:
        Vault(api, provider).add("eyes", Reply(calls=[Call("read", {})]), "A square.", reads=["images"])
        api.agent("helper", model="eyes")
        program, history = program_with(), [user([{"type": "text", "text": "What is it?"}, image()])]
        history += with_results(program.asks(*history), "Nothing")
        history.append(message_of(program.asks(*history)))
        assert text_of(program.asks(*history, user("Sure?"))) == "A square."
        assert [len(request.media) for request in provider.requests] == [1, 1, 1]

        refused = program.asks(user([image(picture(size=(9, 9)))]), tools=[*TOOLS, *TOOLS])
        assert error_of(refused) == (400, "invalid_request")
    assert File.objects.filter(tenant_id=admin.tenant.id).count() == 1


@pytest.mark.parametrize(
    ("definition", "offered"),
    [
        ({}, []),
        ({"policy": {"rules": [{"tool": "*", "verdict": "allow"}]}}, []),
        ({"tools": ["*", "launch_agent"]}, ["list_agents", "launch_agent"]),
        ({"policy": {"rules": [{"tool": "launch_agent", "verdict": "ask"}]}}, ["list_agents", "launch_agent"]),
        (
            {"policy": {"subagents": {"mode": "allowlist", "allowed_agents": ["other"]}}},
            ["list_agents", "launch_agent"],
        ),
        ({"delegation": "oneshot_only"}, ["delegate"]),
    ],
)
def test_built_in_tools_are_offered_only_if_the_agent_is_set_up_for_them(api, program_with, model, definition, offered):
    api.agent("other")
    api.agent("helper", **definition)
    asked = program_with().asks()
    model.say(task := model.request(), "Done.")
    assert [tool["name"] for tool in task["tools"]] == [*offered, "pay", "wire", "read"]
    assert text_of(asked) == "Done."


def test_a_bound_key_reaches_no_other_agent_through_a_launch_that_was_not_offered(api, agent, program_with, model):
    api.agent("other")
    asked = program_with(agent="helper").asks()
    model.calls(call("launch_agent", agent_name="other", message="Tell me"))
    model.say(task := model.request(), "Done.")
    assert "no tool named launch_agent was offered" in read_by(task)[-1]
    assert (text_of(asked), len(api.get("/runs"))) == ("Done.", 1)


def test_a_history_need_not_begin_or_end_with_the_user(program, model):
    draft = {"role": "assistant", "content": "A draft"}
    for history, expected in (
        ([{"role": "system", "content": "Write a poem."}], ["note"]),
        ([HELLO, draft], ["Hello", "A draft", "note"]),
        ([draft, HELLO], ["note", "A draft", "Hello"]),
        ([draft], ["note", "A draft", "note"]),
    ):
        asked = program.asks(*history)
        model.say(task := model.request(), "Done.")
        assert ["note" if text.startswith("[From Handrail") else text for text in read_by(task)] == expected
        assert text_of(asked) == "Done."


def function(name):
    return [{"type": "function", "function": {"name": name}}]


REFUSED = [
    ({"n": 2}, "n"),
    ({"logprobs": True}, "logprobs"),
    ({"web_search_options": {}}, "web_search_options"),
    ({"modalities": ["audio"]}, "modalities"),
    ({"temprature": 1}, "temprature"),
    ({"temperature": "hot"}, "temperature"),
    ({"user": " ann"}, "user"),
    ({"tools": [{"type": "code_interpreter"}]}, "tools.0.type"),
    ({"tools": [{"type": "function"}]}, "tools.0.function"),
    ({"tools": function("ask_human")}, "tools"),
    ({"tools": function("no spaces")}, "tools"),
    ({"tool_choice": "any"}, "tool_choice"),
    ({"tool_choice": function("absent")[0]}, "tool_choice"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ({"model": ""}, "model"),
    ({"messages": []}, "messages"),
    ({"messages": [{"role": "robot"}]}, "messages.0.role"),
    ({"messages": [HELLO, *[{"role": "assistant", "content": "Hm"}] * 300, HELLO]}, "messages"),
    ({"messages": [user([image()] * 21)]}, "messages"),
    ({"messages": [user(7)]}, "messages.0.content"),
    ({"messages": [user([{"type": "input_audio"}])]}, "messages.0.content.0"),
    (
        {"messages": [user([{"type": "image_url", "image_url": {"url": "a.png"}}])]},
        "messages.0.content.0.image_url.url",
    ),
    (
        {"messages": [user([{"type": "image_url", "image_url": {"url": "data:;base64,é"}}])]},
        "messages.0.content.0.image_url.url",
    ),
    ({"messages": [user([image(b"no picture")])]}, "messages.0.content.0.image_url.url"),
    ({"messages": [HELLO, {"role": "tool", "tool_call_id": "call_1", "content": "Of no call"}]}, "messages"),
]


def test_what_cant_be_honoured_is_refused_by_name_and_starts_no_run(api, admin, agent):
    for change, param in REFUSED:
        body = {"model": "helper", "messages": [HELLO], **change}
        reply = api.http.post(f"{api.url}/openai/v1/chat/completions", json=body)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param), reply.text
    assert not Run.objects.filter(tenant=admin.tenant)


def test_null_options_hints_and_characters_that_no_database_stores_are_accepted(program, model):
    nulls = dict.fromkeys(["n", "stop", "tool_choice", "audio", "user"]) | {"logprobs": False, "store": False}
    asked = program.asks(user("a\0b"), extra_body=nulls)
    model.finishes("Hi")
    assert text_of(asked) == "Hi"


def test_every_failure_has_openais_shape(api, agent, settings):
    def fails(method, path, key=api.key, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        reply = api.http.send(httpx2.Request(method, f"{api.url}/openai{path}", headers=headers, **options))
        assert reply.json()["error"].keys() >= {"message", "type", "param", "code"}
        return reply.status_code, reply.json()["error"]["code"]

    chat, body = "/v1/chat/completions", {"model": "helpr", "messages": [HELLO]}
    assert (
        fails("POST", chat, key=None, json=body) == fails("POST", chat, "hr_no", json=body) == (401, "invalid_api_key")
    )
    assert fails("POST", chat, api.post("/keys", role="viewer")["key"], json=body) == (403, "forbidden")
    assert fails("POST", chat, json=body) == (404, "model_not_found")
    assert fails("POST", chat, content=b"{") == fails("POST", chat, content=json.dumps([])) == (400, "invalid_request")
    assert fails("POST", chat, content=b" " * (settings.LIMITS.body_bytes + 1)) == (413, "request_too_large")
    assert fails("GET", chat) == (405, "method_not_allowed")
    assert fails("POST", "/v1/embeddings") == fails("GET", "") == (404, "not_found")


def test_models_are_the_agents_and_a_bound_key_has_one_whatever_it_names(api, program, program_with, model):
    api.agent("other")
    bound = program_with(agent="other")
    assert [each.id for each in program.client.models.list()] == ["helper", "other"]
    assert [each.id for each in bound.client.models.list()] == ["other"]
    assert program.client.models.retrieve("other").id == "other"
    with pytest.raises(openai.NotFoundError, match="Did you mean 'other'"):
        program.client.models.retrieve("othr")

    asked = bound.streams(model="helper")
    model.say(task := model.request(), "Hi")
    assert (task["agent"], asked.result(30).model) == ("other", "other")
