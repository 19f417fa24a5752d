"""What each kind of check means, and that only evidence lets one pass."""

import pytest

from handrail_server.runs.evals.suites.checking import includes
from tests.runs.evals.suites.conftest import MUST_REFUND, NEVER_REFUND
from tests.support.worker import call, tool

RUBRIC = {"kind": "rubric", "text": "It apologises."}
SAYS_DONE = {"kind": "output_contains", "text": "done"}


def test_calls_are_looked_for_at_every_step_and_the_output_is_the_last_reply(desk, suite):
    suite.add(
        desk.record([call("look_up")], [call("refund", cents=5)]),
        MUST_REFUND | {"arguments": {"cents": 5}},
        MUST_REFUND | {"step": 2},
        MUST_REFUND | {"arguments": {"cents": 6}},
        NEVER_REFUND,
        NEVER_REFUND | {"arguments": {"cents": 6}},
        {"kind": "output_contains", "text": "all  DONE"},
        {"kind": "output_contains", "text": "early"},
        {"kind": "output_fits", "json_schema": {"required": ["note"]}},
        {"kind": "output_fits", "json_schema": {"required": ["total"]}},
    )

    results = suite.results([call("refund", cents=5, order="A")], "Too early", '```json\n{"note": "All done"}\n```')

    assert results == ["passed", "failed", "failed", "failed", "passed", "passed", "failed", "passed", "failed"]
    assert suite.checks[3]["detail"] == 'At step 1 it calls refund with cents: 5, order: "A".'
    assert suite.eval["totals"]["checks"] == {"passed": 4, "failed": 5, "unjudged": 0}
    assert (suite.eval["suite"], suite.eval["passed"]) == ("gate", False)


def test_a_draft_that_calls_a_tool_in_place_of_its_answer_fails_the_checks_of_the_output(desk, suite):
    suite.add(desk.record(), SAYS_DONE, RUBRIC)

    assert suite.results([call("look_up")], judge="by-hand") == ["failed", "failed"]


def test_a_step_without_a_reply_leaves_unjudged_what_the_others_dont_settle(desk, suite):
    never_look = {"kind": "must_not_call", "tool": "look_up"}
    suite.add(desk.record([call("look_up")]), MUST_REFUND, NEVER_REFUND, never_look, SAYS_DONE)
    eval = suite.start(changes={"retry": {"max_retries": 0}})

    first, last = sorted((desk.model.request() for _ in range(2)), key=lambda task: task["step"])
    desk.model.say(first, "", call("refund"))
    desk.model.fail(last, "Overloaded")

    assert suite.results_of(eval) == ["passed", "failed", "unjudged", "unjudged"]


def test_a_reply_that_was_cut_off_proves_nothing(desk, suite):
    suite.add(desk.record(), NEVER_REFUND, SAYS_DONE)
    eval = suite.start()

    desk.model.say(desk.model.request(), "Done, and next I will", finish_reason="length")

    assert suite.results_of(eval) == ["unjudged", "unjudged"]


@pytest.mark.parametrize(
    ("answer", "result", "judge"),
    [
        ('{"reason": "It does.", "passed": true}', "passed", "by-hand"),
        ('{"reason": "It is curt.", "passed": false}', "failed", "by-hand"),
        ("Looks fine to me", "unjudged", None),
    ],
)
def test_a_rubric_is_the_opinion_of_the_suites_judge(desk, suite, answer, result, judge):
    suite.add(desk.record(message="It broke"), RUBRIC)
    assert "needs a judge" in str(suite.start(422))
    desk.api.put(suite.path, judge="by-hand")
    eval = suite.start()

    desk.replies("Done.")
    (question,) = desk.replies(answer)

    assert all(text in str(question["messages"]) for text in ("It apologises.", "It broke", "Done."))
    assert suite.results_of(eval) == [result]
    assert (suite.checks[0]["judge"], suite.eval["passed"]) == (judge, result == "passed")


def test_a_cancelled_eval_has_not_passed(desk, suite):
    suite.add(desk.record(), NEVER_REFUND)
    eval = suite.start()

    desk.api.post(f"/evals/{eval['id']}/cancel")

    assert (suite.results_of(eval, "cancelled"), suite.eval["passed"]) == (["unjudged"], False)


def test_an_eval_that_reaches_the_suites_cap_has_not_passed(priced, suite):
    suite.add(priced.record(), NEVER_REFUND)
    priced.api.put(suite.path, max_cost_usd="0.001")

    assert (suite.results_of(suite.start(), "capped"), suite.eval["passed"]) == (["unjudged"], False)


def test_a_suite_without_runs_or_checks_never_passes(desk, suite):
    assert "has no runs" in str(suite.start(422))
    suite.add(desk.record())

    assert (suite.results("Done."), suite.eval["passed"]) == ([], False)


def test_an_eval_keeps_the_checks_that_it_started_with(desk, suite):
    suite.add(desk.record(), SAYS_DONE)
    eval = suite.start()

    desk.api.delete(suite.path)
    desk.replies("Done.")

    assert (suite.results_of(eval), suite.eval["passed"], suite.eval["suite"]) == (["passed"], True, "gate")


@pytest.mark.parametrize(
    ("value", "wanted", "expected"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1.0}}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": "1"}, {"a": 1}, False),
        ({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 1}]}, True),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({}, {"a": None}, True),
        ({}, {"a": {}}, False),
    ],
)
def test_arguments_match_if_they_have_the_checks_values(value, wanted, expected):
    assert includes(value, wanted) is expected


def test_a_denied_call_suggests_forbidding_it(suite):
    run_id = suite.corrected_run("deny")

    exact, any_call = suite.api.get(f"/runs/{run_id}/suggested-checks")
    suite.add(run_id, exact["check"], any_call["check"])

    assert (exact["recommended"], any_call["recommended"]) == (True, False)
    assert suite.results([call("refund", order="A-1", cents=900)], "Done.") == ["failed", "failed"]
    assert suite.results([call("refund", order="A-1", cents=1)], "Done.") == ["passed", "failed"]


def test_an_edited_call_suggests_the_edit_at_the_step_that_has_not_seen_it(suite):
    run_id = suite.corrected_run("approve", arguments={"order": "A-1", "cents": 90})
    edited = [call("refund", order="A-1", cents=90)]

    suite.add(run_id, *(each["check"] for each in suite.api.get(f"/runs/{run_id}/suggested-checks")))

    assert suite.results([call("refund", order="A-1", cents=900)], edited) == ["failed", "failed"]
    assert suite.results(edited, "Done.") == ["passed", "passed"]
    assert suite.checks[0]["description"] == "Must call refund with cents: 90 at step 1"


def test_a_denied_call_is_still_forbidden_when_its_free_text_is_reworded(suite):
    run_id = suite.corrected_run("deny", note="The lamp came broken.")

    suggested = suite.api.get(f"/runs/{run_id}/suggested-checks")
    suite.add(run_id, *(each["check"] for each in suggested if each["recommended"]))

    assert suite.results([call("refund", order="A-1", cents=900, note="It broke.")], "Done.") == ["passed", "failed"]
    assert suite.results([call("refund", order="A-1", cents=90, note="It broke.")], "Done.") == ["passed", "passed"]


def test_a_check_of_an_argument_that_the_tool_cannot_take_is_refused(suite, connect):
    schema = {"type": "object", "properties": {"amount": {"type": "number"}}, "additionalProperties": False}
    connect(tools=[tool("pay", input_schema=schema)])
    run_id, never_pay = suite.desk.record(), {"kind": "must_not_call", "tool": "pay"}

    refused = suite.add(run_id, never_pay | {"arguments": {"amont": 5}}, expect=422)

    assert refused["error"] == {"checks.0.arguments": ["pay takes no argument 'amont'. Did you mean 'amount'?"]}
    suite.add(run_id, never_pay | {"arguments": {"amount": 5}}, never_pay | {"tool": "refund", "arguments": {"any": 5}})
