"""A caller's `tool_choice`, output format and `strict` reach the provider, or else the call is refused by name."""

import json

import pytest

from handrail.wire import Failure, ModelReply, OfferedTool
from tests.workers.hosted.conftest import MODELS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic_ai")

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = (OfferedTool("weather", "Today's weather", SCHEMA, strict=True), OfferedTool("time", "The time", SCHEMA))

CHOICES = {
    "openai": ("required", "none", {"type": "function", "function": {"name": "time"}}),
    "openai-responses": ("required", "none", {"type": "function", "name": "time"}),
    "anthropic": ({"type": "any"}, {"type": "none"}, {"type": "tool", "name": "time"}),
    "google": ({"mode": "ANY"}, {"mode": "NONE"}, {"mode": "ANY", "allowedFunctionNames": ["time"]}),
}


def sent(hosted, *kind, tools=TOOLS, **settings):
    reply = hosted.call(*kind, tools=tools, settings=settings)
    assert isinstance(reply, ModelReply), reply
    return hosted.provider.requests[-1].body


def output_format(body):
    places = ("response_format", "text", "output_config", "generationConfig")
    return json.dumps([body.get(place) for place in places])


@pytest.mark.parametrize("kind", CHOICES)
def test_tool_choice_reaches_the_provider_and_does_not_stick_to_a_pooled_model(hosted, kind):
    bodies = [sent(hosted, kind, tool_choice=choice) for choice in ("required", "none", ["time"], None)]
    *chosen, usual = (body.get("tool_choice") or body["toolConfig"]["functionCallingConfig"] for body in bodies)
    assert tuple(chosen) == CHOICES[kind]
    assert "auto" in json.dumps(usual).lower()


@pytest.mark.parametrize("kind", sorted(MODELS.keys() - {"azure-chat"}))  # That model has no structured output.
@pytest.mark.parametrize("strict", [True, False])
def test_an_output_schema_reaches_the_provider(hosted, kind, strict):
    assert '"city"' in output_format(sent(hosted, kind, output={"schema": SCHEMA, "strict": strict}))
    assert '"city"' not in output_format(sent(hosted, kind))


def test_chat_completions_get_all_of_it_from_either_worker(either):
    body = sent(either, tool_choice="required", output={"schema": SCHEMA, "name": "Place", "strict": True})
    assert body["tool_choice"] == "required"
    assert [tool["function"].get("strict") for tool in body["tools"]] == [True, None]
    assert body["response_format"]["json_schema"] == {"name": "Place", "schema": SCHEMA, "strict": True}
    assert sent(either, output={})["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    ("kind", "model_id", "settings", "named"),
    [
        ("anthropic", "claude-sonnet-4-6", {"output": {}}, "`output`"),
        ("google", "gemini-3.5-flash-lite", {"output": {}}, "`output`"),
        ("anthropic", "claude-3-haiku-20240307", {"output": {"schema": SCHEMA}}, "structured output"),
        ("anthropic", "claude-haiku-4-5", {"tool_choice": "required", "thinking": "low"}, "tool_choice"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_it_is_sent(hosted, kind, model_id, settings, named):
    failure = hosted.call(kind, endpoint={"model_id": model_id}, tools=TOOLS, settings=settings)
    assert (failure.error_type, hosted.provider.requests) == ("refused", [])
    assert named in failure.error


@pytest.mark.parametrize(
    ("step", "fitting", "unfitting"),
    [
        ({"say": "Hi"}, {"tool_choice": "none"}, {"tool_choice": "required"}),
        ({"calls": [{"name": "time"}]}, {"tool_choice": ["time"]}, {"tool_choice": ["weather"]}),
        ({"calls": [{"name": "time"}]}, {"output": {}}, {"tool_choice": "none"}),
        ({"say": "Hi"}, {}, {"output": {}}),
    ],
)
def test_a_script_that_does_not_fit_the_request_is_refused(hosted, step, fitting, unfitting):
    def play(settings):
        return hosted.call("scripted", endpoint={"script": [{"steps": [step]}]}, settings=settings)

    assert isinstance(play(fitting), ModelReply)
    assert isinstance(failure := play(unfitting), Failure)
    assert f"`{next(iter(unfitting))}`" in failure.error
