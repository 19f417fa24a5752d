"""`POST /openai/v1/responses`. Every reply and event is validated against the types of the `openai` package."""

import base64
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from handrail_server.dashboard.protocols.openai import reply_parts
from tests.support.files import pdf, picture
from tests.support.provider import Call, HttpError, MockProvider, Reply
from tests.support.vault import Vault

EVENT = TypeAdapter(ResponseStreamEvent)
REFUND = {
    "type": "function",
    "name": "refund",
    "description": "Refunds an order.",
    "parameters": {"type": "object", "properties": {"amount": {"type": "integer"}}},
    "strict": False,
}
LOOK_UP = {"type": "function", "name": "look_up", "parameters": None, "strict": None}
TWO_CALLS = Reply("One moment.", [Call("look_up"), Call("refund", {"amount": 5})])
POLICY = {"rules": [{"tool": "refund", "verdict": "ask", "when": [{"arg": "amount", "op": ">", "value": 100}]}]}


class Caller:
    """A program that uses the agent `support` as its model."""

    def __init__(self, api, vault):
        self.api, self.vault, self.url = api, vault, f"{api.url}/openai/v1/responses"

    def model_answers(self, *answers):
        self.vault.answers["main"] = list(answers)

    @property
    def asked(self):
        """The latest request that the model got."""
        return self.vault.provider.requests[-1]

    @property
    def history(self):
        return [(each.role, each.text, [call.name for call in each.calls]) for each in self.asked.messages]

    def post(self, **body):
        return self.api.http.post(self.url, json={"model": "support", "input": "Hello", **body})

    def create(self, **body):
        reply = self.post(**body)
        assert reply.status_code == 200, reply.text
        Response.model_validate(reply.json())
        return reply.json()

    def stream(self, **body):
        """Yields the events as they arrive."""
        body = {"model": "support", "input": "Hello", "stream": True, **body}
        with self.api.http.stream("POST", self.url, json=body) as reply:
            assert reply.status_code == 200, reply.read()
            lines = filter(None, reply.iter_lines())
            for number, (name, data) in enumerate(zip(lines, lines, strict=True)):
                EVENT.validate_python(event := json.loads(data.removeprefix("data: ")))
                assert (name, event["sequence_number"]) == (f"event: {event['type']}", number)
                yield event

    def client(self):
        http = openai.DefaultHttpxClient(trust_env=False, verify=False)
        return openai.OpenAI(base_url=f"{self.api.url}/openai/v1", api_key=self.api.key, http_client=http)


@pytest.fixture
def caller(api):
    with MockProvider() as provider:
        (vault := Vault(api, provider)).add("main", "Hello there.")
        api.agent("support", model="main", system_prompt="Be kind.", policy=POLICY)
        yield Caller(api, vault)
        assert provider.faults == []


def user(text):
    return {"role": "user", "content": text}


def outputs_for(response):
    calls = (item for item in response["output"] if item["type"] == "function_call")
    return [{"type": "function_call_output", "call_id": call["call_id"], "output": call["name"]} for call in calls]


def data_url(content, media_type):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def test_a_reply_has_its_text_its_usage_and_the_options_that_were_honoured(caller):
    caller.model_answers(Reply("Hello there.", input_tokens=30, cached_tokens=20, written_tokens=6, output_tokens=4))
    response = caller.create(
        instructions="Be brief.",
        input=[{"role": "developer", "content": [{"type": "input_text", "text": "No jokes."}]}, user("Hello")],
        temperature=0.5,
        max_output_tokens=100,
        user="ann",
        metadata={"order": "1042"},
        store=False,
        include=["reasoning.encrypted_content"],
        text={"verbosity": "low"},
        prompt_cache_key="shop",
        background=False,
        conversation=None,
    )

    assert (response["status"], response["model"], response["instructions"]) == ("completed", "support", "Be brief.")
    assert Response.model_validate(response).output_text == "Hello there."
    assert response["usage"]["total_tokens"] == 34
    assert response["usage"]["input_tokens_details"] == {"cached_tokens": 20, "cache_write_tokens": 6}
    system = caller.asked.system
    assert system.index("Be kind.") < system.index("Be brief.") < system.index("No jokes.")
    assert (caller.asked.body["temperature"], caller.asked.max_tokens) == (0.5, 100)
    assert [run["user"] for run in caller.api.get("/runs")] == ["ann"]


def test_a_stream_has_the_documented_events_in_order(caller):
    caller.model_answers(TWO_CALLS)
    events = list(caller.stream(tools=[LOOK_UP, REFUND]))

    deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
    call = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"]
    assert [event["type"].removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["output_text.delta"] * len(deltas),
        *("output_text.done", "content_part.done", "output_item.done"),
        *call * 2,
        "completed",
    ]
    assert "".join(deltas) == "One moment."
    done = [(event["output_index"], event["item"]) for event in events if event["type"] == "response.output_item.done"]
    assert done == list(enumerate(events[-1]["response"]["output"]))
    assert [(item["name"], item["arguments"]) for _, item in done[1:]] == [
        ("look_up", "{}"),
        ("refund", '{"amount":5}'),
    ]


def test_openais_own_client_puts_a_stream_together_and_parses_typed_output(caller):
    class Receipt(BaseModel):
        refunded: int

    caller.model_answers('{"refunded": 5}')
    with caller.client() as client, client.responses.stream(model="support", input="Hi", text_format=Receipt) as stream:
        assert stream.get_final_response().output_parsed == Receipt(refunded=5)
    sent = caller.asked.body["response_format"]["json_schema"]
    assert (sent["name"], sent["strict"], list(sent["schema"]["properties"])) == ("Receipt", True, ["refunded"])


def test_a_reply_that_reaches_max_output_tokens_is_incomplete(caller):
    caller.model_answers(Reply("Once upon", finish="length"))
    *_, last = caller.stream(max_output_tokens=16)
    assert (last["type"], last["response"]["output"][0]["status"]) == ("response.incomplete", "incomplete")
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


def references(items):
    return [{"type": "item_reference", "id": item["id"]} for item in items]


@pytest.mark.parametrize(
    "history_after",
    [
        pytest.param(lambda first: {"input": [user("Hello"), *first["output"]]}, id="items"),
        pytest.param(lambda first: {"input": [], "previous_response_id": first["id"]}, id="previous_response_id"),
        pytest.param(lambda first: {"input": [user("Hello"), *references(first["output"])]}, id="references"),
        pytest.param(
            lambda first: {"input": [user("Hello"), *references(first["output"][:1]), *first["output"][1:]]},
            id="a reference for the text alone, as Vercel's ai sends",
        ),
        pytest.param(
            lambda first: {
                "input": [user("Hello"), {"type": "reasoning", "id": "rs_1", "summary": []}, *first["output"]]
            },
            id="reasoning from elsewhere",
        ),
    ],
)
def test_each_way_to_send_a_history_continues_the_same_run(caller, history_after):
    caller.model_answers(TWO_CALLS, "Refunded.", "You are welcome.")
    tools = [LOOK_UP, REFUND]
    first = caller.create(tools=tools)
    body = history_after(first)
    body["input"] += outputs_for(first)
    second = caller.create(tools=tools, **body)

    turns = [
        ("user", "Hello", []),
        ("assistant", "One moment.", ["look_up", "refund"]),
        ("tool", "look_up", []),
        ("tool", "refund", []),
    ]
    assert caller.history == turns
    assert [run["state"] for run in caller.api.get("/runs")] == ["completed"]

    if "previous_response_id" in body:
        caller.create(input="Thanks", previous_response_id=second["id"])
    else:
        caller.create(input=[*body["input"], *references(second["output"]), user("Thanks")])
    assert caller.history == [*turns, ("assistant", "Refunded.", []), ("user", "Thanks", [])]


def test_instructions_are_not_inherited_from_the_previous_response(caller):
    first = caller.create(instructions="Speak French.")
    caller.create(input="Again", previous_response_id=first["id"])
    assert "French" not in caller.asked.system


def test_a_reply_that_is_unknown_or_another_tenants_cannot_be_named(caller, api_as, outsider):
    first = caller.create()
    (other := Caller(api_as(outsider), caller.vault)).api.agent("support")
    for body in (
        {"previous_response_id": first["id"]},
        {"previous_response_id": "resp_unknown"},
        {"input": [user("Hello"), *references(first["output"]), user("Again")]},
        {"input": [{"id": "ws_1"}]},
    ):
        reply = other.post(**body)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "previous_response_not_found")
    assert other.api.get("/runs") == []


def test_the_model_gets_the_pictures_and_files_of_a_user_and_of_tools(caller):
    caller.api.put(f"/models/{caller.vault.ids['main']}", reads=["images", "pdfs"])
    image = {"type": "input_image", "detail": "auto", "image_url": data_url(picture(), "image/png")}
    document = {"type": "input_file", "filename": "bill.pdf", "file_data": data_url(pdf(), "application/pdf")}
    history = [user([{"type": "input_text", "text": "See these"}, image, document])]
    caller.model_answers(TWO_CALLS, "Seen.")
    first = caller.create(input=history, tools=[LOOK_UP, REFUND])
    assert [each.media_type for each in caller.asked.media] == ["image/png", "application/pdf"]

    outputs, scan = outputs_for(first), image | {"image_url": data_url(picture(size=(9, 9)), "image/png")}
    outputs[0]["output"] = [{"type": "input_text", "text": "A scan"}, scan]
    caller.create(input=[*history, *first["output"], *outputs], tools=[LOOK_UP, REFUND])
    assert [result.text for result in caller.asked.messages if result.role == "tool"] == ["A scan", "refund"]
    assert [each.pixels for each in caller.asked.messages[-1].media] == [(9, 9)]
    assert len(caller.api.get("/runs")) == 1


def test_tool_choice_names_a_function_or_narrows_the_tools(caller):
    caller.model_answers(Reply(calls=[Call("refund", {"amount": 5})]))
    named = {"type": "function", "name": "refund"}
    response = caller.create(tools=[LOOK_UP, REFUND], tool_choice=named)
    assert (response["tool_choice"], [item["type"] for item in response["output"]]) == (named, ["function_call"])
    assert caller.asked.body["tool_choice"] in ("required", {"type": "function", "function": {"name": "refund"}})

    caller.create(tools=[LOOK_UP, REFUND], tool_choice={"type": "allowed_tools", "mode": "required", "tools": [named]})
    assert {"look_up", "refund"} & set(caller.asked.tools) == {"refund"}
    assert caller.asked.body["tool_choice"] != "auto"


def test_a_held_stream_gets_real_events_and_then_the_edited_call(caller, monkeypatch):
    monkeypatch.setattr(reply_parts, "KEEP_ALIVE_SECONDS", 0.02)
    caller.model_answers(Reply(calls=[Call("refund", {"amount": 250})]))
    events = caller.stream(tools=[REFUND])
    assert [next(events)["type"] for _ in range(5)] == ["response.created", *["response.in_progress"] * 4]
    (ask,) = caller.api.open_asks()
    caller.api.post(f"/asks/{ask['id']}/approve", arguments={"amount": 200})
    *_, last = events
    assert [item["arguments"] for item in last["response"]["output"]] == ['{"amount":200}']


def test_a_stream_that_waits_too_long_ends_with_an_error_that_the_client_raises(caller, hold, monkeypatch):
    monkeypatch.setattr(reply_parts, "KEEP_ALIVE_SECONDS", 0)
    hold(0.1)
    caller.model_answers(Reply(calls=[Call("refund", {"amount": 250})]))
    request = {"model": "support", "input": "Hello", "tools": [REFUND]}
    assert caller.post(**request).status_code == 403

    *_, last = caller.stream(**request)
    assert (last["type"], last["code"]) == ("error", "approval_pending")
    with caller.client() as client, pytest.raises(openai.APIError) as raised:
        list(client.responses.create(**request, stream=True))
    assert (type(raised.value), raised.value.code) == (openai.APIError, "approval_pending")

    (ask,) = caller.api.open_asks()
    caller.api.post(f"/asks/{ask['id']}/approve")
    assert caller.create(**request)["output"][0]["name"] == "refund"
    assert len(caller.vault.provider.requests) == 1


def test_a_failure_of_the_model_is_raised_by_openais_client(caller):
    caller.model_answers(HttpError(400, "No such thing."))
    with caller.client() as client, pytest.raises(openai.APIError):
        list(client.responses.create(model="support", input="Hello", stream=True))
    assert len(caller.api.get("/runs")) == 1


def parts(*content, role="user"):
    return {"input": [{"role": role, "content": list(content)}]}


REFUSED = [
    ({"tools": [REFUND, {"type": "web_search"}]}, "tools.1.type", "web_search"),
    ({"tools": [{"type": "mcp", "server_label": "shop"}]}, "tools.0.type", "mcp"),
    ({"tools": [{"type": "custom", "name": "shell"}]}, "tools.0.type", "custom"),
    ({"tool_choice": {"type": "file_search"}}, "tool_choice.type", "file_search"),
    ({"background": True}, "background", "REST"),
    ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
    ({"prompt": {"id": "pmpt_1"}}, "prompt", "instructions"),
    ({"truncation": "auto"}, "truncation", "Trim"),
    ({"top_logprobs": 2}, "top_logprobs", "probabilities"),
    ({"include": ["message.output_text.logprobs"]}, "include.0", "probabilities"),
    ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "input.0.type", "web_search_call"),
    (parts({"type": "input_audio"}), "input.0.content.0.type", "input_audio"),
    (parts({"type": "input_image", "file_id": "file-1"}), "input.0.content.0.file_id", "image_url"),
    (parts({"type": "input_file", "file_url": "http://127.0.0.1/a.pdf"}), "input.0.content.0.file_url", "file_data"),
    (parts({"type": "input_file", "file_data": "AAAA"}, role="system"), "input.0.content.0.file_data", "Only a user"),
]
MALFORMED = [
    ({"input": None}, "input"),
    ({"input": 7}, "input"),
    ({"input": ["Hello"]}, "input.0"),
    ({"input": [{}]}, "input.0.role"),
    ({"input": [user(None)]}, "input.0.content"),
    ({"input": [{"type": "function_call", "name": "refund"}]}, "input.0.call_id"),
    ({"input": [{"type": "function_call_output", "call_id": "a", "output": {}}]}, "input.0.output"),
    (parts({"type": "input_image", "image_url": "a.png"}), "input.0.content.0.image_url"),
    (parts("Hello"), "input.0.content.0"),
    (parts({"type": "input_text"}), "input.0.content.0.text"),
    (parts({"type": "input_file", "file_data": "?"}), "input.0.content.0.file_data"),
    ({"tools": [{"type": "function", "function": {"name": "refund"}}]}, "tools.0.name"),
    ({"tool_choice": "any"}, "tool_choice"),
    ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
    ({"max_output_tokens": 0}, "max_output_tokens"),
    ({"messages": [user("Hello")]}, "messages"),
]


def test_what_cannot_be_honoured_is_refused_by_name(caller):
    for body, param, words in REFUSED:
        reply = caller.post(**body, stream=True)
        error = reply.json()["error"]
        assert (reply.status_code, error["code"], error["param"]) == (400, "unsupported_parameter", param)
        assert words in error["message"]
    assert caller.api.get("/runs") == []


def test_a_malformed_request_gets_400_and_the_path_of_its_fault(caller):
    for body, param in MALFORMED:
        reply = caller.post(**body)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param), body
    assert caller.api.get("/runs") == []


@pytest.mark.database
def test_an_id_of_any_text_is_only_an_unknown_id(caller):
    for junk in ("\x00", "é" * 500, "_"):
        reference = {"type": "item_reference", "id": f"msg_{junk}"}
        for body in ({"previous_response_id": f"resp_{junk}"}, {"input": [reference, user("Hello")]}):
            assert caller.post(**body).status_code == 400, body
