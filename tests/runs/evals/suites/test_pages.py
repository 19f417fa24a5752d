"""The pages of suites, used without script."""

import pytest

from tests.dashboard.pages.people import Person
from tests.runs.evals.suites.conftest import NEVER_REFUND


@pytest.fixture
def person(admin):
    return Person(admin, "admin")


def test_a_denied_call_becomes_a_check_from_the_runs_page(person, suite):
    run_id = suite.corrected_run("deny")
    assert f"runs/{run_id}/suite" in person.sees(f"runs/{run_id}")
    form = person.opens(f"runs/{run_id}/suite", "suite-add-run")
    assert "A person denied this call at step 1." in form.text

    page = person.reads(form.is_accepted(contains="<b>sorry</b>", rubric="It is polite."))

    assert 'Must not call refund with order: "A-1", cents: 900' in page
    assert "The output contains “<b>sorry</b>”" in page
    assert "This suite has a rubric and no judge" in page
    assert "1 run 3 checks" in person.reads("suites")


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"tool": "refnud"}, "tool"),
        ({"arguments": "cents: 5"}, "tool"),
        ({"tool": "refund", "arguments": "five"}, "arguments"),
        ({"tool": "refund", "step": "0"}, "step"),
        ({"json_schema": "type: thing"}, "json_schema"),
        ({"json_schema": "{"}, "json_schema"),
    ],
)
def test_a_refused_check_is_shown_at_its_field_and_creates_no_suite(api, person, desk, typed, field):
    form = person.opens(f"runs/{desk.record()}/suite", "suite-add-run")

    assert set(form.is_refused(suite="new", **typed).invalid) == {field}
    assert api.get("/suites") == []


def test_adding_a_run_again_keeps_its_checks_and_unticking_removes_one(api, person, desk, suite):
    suite.add(run_id := desk.record(), NEVER_REFUND)

    for _ in range(2):
        person.opens(f"runs/{run_id}/suite", "suite-add-run").is_accepted(tool="look_up", arguments="id: 5")
    assert api.get(suite.path)["checks"] == 2
    form = person.opens(f"suites/{suite.id}/checks/{run_id}", "suite-checks")
    form.is_accepted(checks=form.values["checks"][1:])

    (check,) = api.get(f"{suite.path}/runs/{run_id}")["checks"]
    assert (check["kind"], check["tool"], check["arguments"]) == ("must_call", "look_up", {"id": 5})


def test_a_suite_is_run_from_its_page_and_shows_its_results(person, desk, suite):
    suite.add(run_id := desk.record(), {"kind": "rubric", "text": "It is polite."})
    assert f"agents/{desk.agent}?suite=gate" in person.sees(f"suites/{suite.id}")
    eval = suite.start(judge="by-hand")
    desk.replies("Done.")
    desk.replies('{"reason": "It is curt.", "passed": false}')
    desk.ended(eval)

    assert "Failed 0 passed, 1 failed" in person.reads(f"suites/{suite.id}")
    assert "It is curt." in person.reads(f"evals/{eval['id']}/cases/{run_id}")
