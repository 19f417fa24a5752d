"""Schemas of older drafts, and patterns that need backtracking."""

import jsonschema_rs
import pytest

from handrail.tool_schemas import needs_backtracking, repair_schema, schema_for_provider
from handrail_server.agents.schema_checks.checker import CpuAllowance, SchemaChecker
from handrail_server.tenants.base.limits import Limits
from tests.mcp.conftest import add, remote, running  # noqa: F401
from tests.support.provider import Call, MockProvider, Reply
from tests.support.schemas import INVITATION, ZODS_EMAIL
from tests.support.worker import call, tool

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
NUMBER, TEXT = {"type": "number"}, {"type": "string"}
RIGHT = {"to": "ada@example.com", "at": [9, "am"]}
WRONG = [RIGHT | {"to": "a..da@example.com"}, RIGHT | {"at": ["am", 9]}, RIGHT | {"at": [9, "am", "sharp"]}]


def of(field, **top):
    return {"type": "object", "properties": {"x": field}, **top}


def pair(**more):
    return {"type": "array", "items": [NUMBER, TEXT], **more}


FORMS = {
    "tuple": (of(pair()), [1, "a", None], ["a"]),
    "closed tuple": (of(pair(additionalItems=False)), [1, "a"], [1, "a", 2]),
    "tuple with a rest": (of(pair(additionalItems=NUMBER)), [1, "a", 2], [1, "a", "b"]),
    "empty tuple": (of({"type": "array", "items": [], "additionalItems": False}), [], [1]),
    "pointer into a tuple": (of({"$ref": "#/definitions/items/items/1"}, definitions={"items": pair()}), "a", 1),
    "required together": (of({"dependencies": {"a": ["b"]}}), {"a": 1, "b": 2}, {"a": 1}),
    "dependent": (
        of({"dependencies": {"a": {"properties": {"b": pair()}}}}),
        {"b": ["a"]},
        {"a": 1, "b": ["a"]},
    ),
    "anchor as an id": (of({"$ref": "#n"}, definitions={"n": {"$id": "#n", **NUMBER}}), 1, "a"),
    "exclusive as a flag": (of({"minimum": 1, "exclusiveMinimum": True}), 2, 1),
    "inclusive as a flag": (of({"maximum": 1, "exclusiveMaximum": False}), 1, 2),
    "look-ahead": (of({"pattern": ZODS_EMAIL}), "ada@example.com", ".ada@example.com"),
    "look-behind": (of({"pattern": r"(?<!-)$"}), "a", "a-"),
    "back-reference": (of({"pattern": r"^(.)\1$"}), "aa", "ab"),
    "in a name": (
        of({"patternProperties": {"^(?!_)": {}}, "additionalProperties": False}),
        {"a": 1},
        {"_": 1},
    ),
}


def faults(schema, value):
    return SchemaChecker(schema).faults({"x": value}, CpuAllowance(Limits()))


@pytest.mark.parametrize("label", [{}, {"$schema": DRAFT_7}, {"$schema": DRAFT_4}], ids=["unnamed", "7", "4"])
@pytest.mark.parametrize(("schema", "right", "wrong"), FORMS.values(), ids=FORMS)
def test_an_old_drafts_syntax_keeps_its_meaning_and_providers_get_draft_2020(schema, right, wrong, label):
    schema = schema | label
    for each in (schema, repair_schema(schema)):
        assert faults(each, right) is None
        assert faults(each, wrong).startswith("x")

    strictest = jsonschema_rs.Draft202012Validator(
        schema_for_provider(schema), pattern_options=jsonschema_rs.RegexOptions()
    )
    assert strictest.is_valid({"x": right})


def test_draft_7_checks_formats_also_beside_a_tuple_and_ignores_what_is_beside_a_reference():
    label = {"$schema": DRAFT_7}
    assert "email" in faults(repair_schema(of(pair(items=[{"format": "email"}]), **label)), ["nobody"])
    assert faults(of({"format": "email"}), "nobody") is None
    assert faults(of({"$ref": "#/definitions/n", "maximum": 0}, definitions={"n": NUMBER}, **label), 1) is None


@pytest.mark.parametrize("pattern", [r"\(?=a", r"[(?=]", r"\\1", r"(?<name>a)", r"(?:a)", r"[\]\\1(?!]"])
def test_text_that_only_looks_like_a_look_ahead_is_sent_as_it_is(pattern):
    assert not needs_backtracking(pattern)
    assert schema_for_provider(of({"pattern": pattern})) == of({"pattern": pattern})


@pytest.mark.parametrize("provider_name", ["anthropic", "openai", "google", "openai-compatible"])
def test_a_workers_tool_is_offered_to_each_provider_and_its_calls_are_checked(api, connect, provider_name):
    def respond(request):
        if request.results:
            return "\n".join(result.text for result in request.results)
        return Reply(calls=[Call("invite", arguments) for arguments in (RIGHT, *WRONG)])

    worker = connect(tools=[tool("invite", input_schema=INVITATION)])
    with MockProvider(respond) as provider:
        api.post("/credentials", name="key", secret="sk-0123456789abcdef")
        entry = {"base_url": provider.url, "credential": "key", "context_tokens": 100_000, "output_tokens": 1000}
        api.post("/models", name="m", provider=provider_name, model_id="m", **entry)
        run = api.send(api.agent(model="m"))
        worker.returns(task := worker.tool_task(), "Invited.")
        output = api.reaches(run, "completed")["output"]

    assert (task["input"], output.count("Invited."), output.count("did not run")) == (RIGHT, 1, len(WRONG))
    sent = provider.requests[0].tools["invite"]["properties"]
    assert ("pattern" in sent["to"], ZODS_EMAIL in sent["to"]["description"]) == (False, True)
    assert sent["at"]["prefixItems"] == [NUMBER, TEXT]


def test_an_mcp_servers_tool_works(api, model, remote, add):  # noqa: F811
    remote.offer("invite", "Invited.", schema=INVITATION | {"$schema": DRAFT_7}, readOnlyHint=True)
    assert add()["skipped"] == []
    api.send(api.agent())

    model.calls(*(call("invite", **arguments) for arguments in (RIGHT, *WRONG)))

    first, *others = model.finishes()
    assert (first, ["did not run" in other for other in others]) == ("Invited.", [True] * len(WRONG))
    assert [made.arguments for made in remote.calls] == [RIGHT]
