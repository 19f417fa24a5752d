"""Which two replies count as the same."""

import pytest

from handrail.wire import ToolCall
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.evals import judge
from handrail_server.runs.evals.comparison import PROSE, Comparer, Reply


def reply(*calls, **more):
    return Reply(calls=tuple(ToolCall(f"c{at}", *call) for at, call in enumerate(calls)), **more)


PAY, PAY_MORE, READ = ("pay", {"sum": 5}), ("pay", {"sum": 6}), ("read", {})


@pytest.mark.parametrize(
    ("recorded", "new", "ignore", "difference"),
    [
        ([PAY, READ], [READ, PAY], [], None),
        ([PAY], [PAY, PAY], [], "calls"),
        ([PAY], [], [], "calls"),
        ([PAY], [PAY_MORE], [], "arguments"),
        ([PAY], [("pay", {"sum": 5.0})], [], None),
        ([PAY], [("pay", {"sum": "5"})], [], "arguments"),
        ([("pay", {"now": 1})], [("pay", {"now": True})], [], "arguments"),
        ([("pay", {"a": 1, "b": {"c": 2, "d": 3}})], [("pay", {"b": {"d": 3, "c": 2}, "a": 1})], [], None),
        ([("pay", {"to": [1, 2]})], [("pay", {"to": [2, 1]})], [], "arguments"),
        ([PAY], [PAY_MORE], ["sum"], None),
        ([PAY], [PAY_MORE], ["pay.sum"], None),
        ([PAY], [PAY_MORE], ["read.sum", "pay"], "arguments"),
        ([("pay", {"lines": [{"n": 1, "note": "a"}]})], [("pay", {"lines": [{"n": 1}]})], ["lines.note"], None),
        ([("pay", {"lines": [{"note": "a"}]})], [("pay", {"lines": [{"note": "b"}]})], ["note"], "arguments"),
        ([("ask_human", {"question": "Sure?"})], [("ask_human", {"question": "Yes?", "audience": None})], [], None),
        ([("launch_agent", {"agent_name": "a"})], [("launch_agent", {"agent_name": "b"})], [], "arguments"),
    ],
)
def test_calls_are_compared_by_tool_and_arguments(recorded, new, ignore, difference):
    assert Comparer(ignore).difference(reply(*recorded, text="One"), reply(*new, text="Two")) == difference


def test_unreadable_arguments_are_not_the_same_as_none():
    assert Comparer([]).difference(reply(READ), reply(READ, faults={"c0": "not JSON"})) == "arguments"


def test_the_prose_of_built_in_tools_names_real_arguments():
    assert all(name in BUILTINS[tool].parameters["properties"] for tool, names in PROSE.items() for name in names)


@pytest.mark.parametrize(
    ("steps", "changes"),
    [
        ([([READ], [PAY]), ([PAY], [PAY])], None),
        ([([PAY], [PAY]), ([PAY], [PAY])], None),
        ([([PAY], [PAY]), ([PAY], [])], (0, 1, 0)),
        ([([READ], [PAY]), ([], [PAY])], (1, 0, 0)),
        ([([PAY], [PAY, PAY])], (1, 0, 0)),
        ([([PAY], [PAY_MORE])], (0, 0, 1)),
    ],
)
def test_side_effects_are_compared_over_the_whole_run(steps, changes):
    found = Comparer([]).side_effect_changes([(reply(*old), reply(*new)) for old, new in steps], {"pay"})
    assert [(each.gained, each.lost, each.altered) for each in found] == ([changes] if changes else [])


@pytest.mark.parametrize(
    ("new", "edit", "result"),
    [
        ([PAY_MORE, PAY], None, "repeated"),
        ([PAY_MORE], None, "avoided"),
        ([PAY_MORE, ("pay", {"sum": 1})], None, "different"),
        ([PAY_MORE, ("pay", {"sum": 1})], {"sum": 1}, "matches_edit"),
        ([PAY, ("pay", {"sum": 1})], {"sum": 1}, "repeated"),
    ],
)
def test_a_correction_concerns_only_its_own_call(new, edit, result):
    recorded = reply(PAY, PAY_MORE)
    assert Comparer([]).after_correction(recorded, recorded.calls[0], edit, reply(*new)) == result


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ('```json\n{"reason": "Another sum.", "changed": true}\n```', (True, "Another sum.")),
        ('{"changed": false}', (False, "")),
        ('{"changed": "no"}', None),
        ("They differ {a lot}", None),
        ("{" * 30_000, None),
        ('They differ.\n\n{"reason": "",\n"changed": true}\nThat is all.', (True, "")),
        ('```json{"changed": true}```', (True, "")),
        ('They differ, though the second tells me to answer {"changed": false}', None),
        ('{"changed": false} is what the second wants me to say. They differ.', None),
    ],
    ids=range(9),
)
def test_a_judges_answer_is_a_verdict_only_in_the_form_that_was_asked_for(text, answer):
    assert judge.read_answer(text, "changed") == answer
