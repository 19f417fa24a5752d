"""Trying a draft from the editor, and reading and saving it from its eval."""

import html
import re

import pytest

from tests.dashboard.pages.people import Person
from tests.runs.evals.conftest import desk, priced  # noqa: F401
from tests.support.worker import call

# ruff: noqa: F811

ORDER = {"id": "A-1", "cents": 900}
REFUND = call("refund", order=ORDER, reason="Broken")


@pytest.fixture
def ann(admin):
    return Person(admin, "admin")


def tries(form, status=200, **typed):
    """Presses one of the buttons that post the editor to its `try` address."""
    form.action = html.unescape(re.search(r'formaction="([^"]*/try[^"]*)"', form.page)[1])
    options = {name if name in form.values or name == "step" else f"eval-{name}": each for name, each in typed.items()}
    return form.is_accepted(**options) if status == 302 else form.is_refused(status, **options)


def editor(ann, desk, query=""):
    return ann.opens(f"agents/{desk.agent}{query}", "agent-settings")


def test_an_eval_starts_only_after_its_own_estimate_was_shown(ann, priced, api):
    first, _ = priced.record(), priced.record()

    step = tries(editor(ann, priced), system_prompt="Be <brief>.")
    assert "for 2 runs and 2 model calls" in step.text
    assert "Be <brief>." in step.text
    step = tries(step, step="start", source="ids", ids=f"#{first}", control=True, max_cost_usd="2", ignore="reason")
    assert "Not started: the estimate has changed" in step.text
    assert "for 1 run and 2 model calls" in step.text
    assert api.get("/evals") == []

    path = tries(step, 302, step="start")
    eval = api.get(f"/{path}")
    assert (eval["changes"], eval["control"]) == ({"system_prompt": "Be <brief>."}, True)
    assert (eval["ignore"], eval["max_cost_usd"]) == (["reason"], "2")
    assert api.get(f"/agents/{priced.agent}")["system_prompt"] == "Be kind."

    again = tries(editor(ann, priced, f"?eval={eval['id']}"))
    assert [again.values[key] for key in ("system_prompt", "eval-source", "eval-control", "eval-ignore")] == [
        "Be <brief>.",
        "same",
        True,
        "reason",
    ]
    assert "for 1 run and" in again.text


@pytest.mark.parametrize(
    ("typed", "error"),
    [
        ({"source": "corrected"}, "No run of this agent matches"),
        ({"source": "down"}, "No run of this agent matches"),
        ({"source": "ids", "ids": "one"}, "Give the ids of one or more runs"),
        ({"source": "ids", "ids": "999999999"}, "None of them can be replayed"),
        ({"source": "other"}, "Choose which runs"),
        ({"limit": "0"}, "Number of runs must"),
        ({"judge": "agent:mine"}, "is a served agent"),
    ],
)
def test_a_refused_option_is_explained_and_keeps_the_draft(ann, desk, typed, error):
    desk.record()

    step = tries(tries(editor(ann, desk), system_prompt="Mine"), 422, step="start", **typed)

    assert error in step.text
    assert tries(step, step="back").values["system_prompt"] == "Mine"


def test_a_draft_is_checked_in_its_editor_and_yaml_can_be_tried(ann, desk, api):
    desk.record()
    assert tries(editor(ann, desk), 422, max_steps="0").invalid == ["max_steps"]

    form = ann.opens(f"agents/{desk.agent}/yaml", "agent-yaml")
    path = tries(tries(form, yaml=f"{form.values['yaml']}max_steps: 9\n"), 302, step="start")

    ann.opens(path, "eval-save").is_accepted()
    assert api.get(f"/agents/{desk.agent}")["max_steps"] == 9
    assert "Saved in v2" in ann.reads(path)


def test_saving_keeps_a_later_edit_but_only_one_that_the_page_showed(ann, desk, api):
    path, agent = f"evals/{desk.start([desk.record()], changes={'max_steps': 9})['id']}", f"/agents/{desk.agent}"
    stale = ann.opens(path, "eval-save")
    api.put(agent, description="Theirs")

    assert stale.is_accepted() == path
    assert api.get(agent)["version"] == 2
    fresh = ann.opens(path, "eval-save")
    assert "with changes to description that this eval didn't try" in fresh.text
    fresh.is_accepted()

    assert (api.get(agent)["description"], api.get(agent)["max_steps"]) == ("Theirs", 9)


def test_a_clash_with_a_later_edit_is_settled_in_the_editor(ann, desk, api):
    id, agent = desk.start([desk.record()], changes={"system_prompt": "Mine"})["id"], f"/agents/{desk.agent}"
    api.put(agent, system_prompt="Theirs", max_steps=9)

    ann.submits(f"evals/{id}/save", version=2)
    assert "someone has changed system_prompt in another way" in ann.reads(f"evals/{id}")
    assert api.get(agent)["system_prompt"] == "Theirs"
    clash = editor(ann, desk, f"?eval={id}").is_refused(409)
    assert clash.clashes == ["Theirs"]
    clash.is_accepted()

    assert (api.get(agent)["system_prompt"], api.get(agent)["max_steps"]) == ("Mine", 9)


def test_a_draft_with_a_policy_shows_what_it_stops_and_is_not_saved_from_the_page(ann, desk, api):
    changes = {"max_steps": 9, "policy": {"rules": [{"tool": "refund", "verdict": "ask"}]}}
    case = desk.case(desk.record([REFUND]), [REFUND], "Done.", changes=changes)
    path = f"evals/{desk.eval['id']}"

    assert "No change in 1 case" in ann.reads(path)
    assert f"#{case['run_id']} Policy would ask" in ann.reads(f"{path}?show=stopped")
    assert "No such case" in ann.reads(f"{path}?show=corrected")
    assert "Policy would ask:" in ann.reads(f"{path}/cases/{case['run_id']}")
    ann.submits(f"{path}/save", version=1)
    assert api.get(f"/agents/{desk.agent}")["version"] == 1


def test_a_case_opens_at_its_first_difference_and_marks_only_what_differs(ann, desk):
    look, long = [call("look_up")], "x" * 5000
    run_id = desk.record(look, [call("refund", order=ORDER, reason="Broken", note=f"{long} old")])
    other = {"order": {"id": "A-1", "cents": "900"}, "reason": "Other", "note": f"{long} <b>new"}
    desk.case(run_id, look, [call("refund", **other), *look], "Done.", ignore=["refund.reason"])
    path = f"evals/{desk.eval['id']}/cases/{run_id}"

    page, text = ann.sees(path), ann.reads(path)

    marked = [each.lstrip("…x") for each in re.findall(r"<mark[^>]*>(.*?)</mark>", page)]
    assert marked == ["900", " old", "&quot;900&quot;", " &lt;b&gt;new"]
    assert "Show 1 earlier step Step 2 Changed" in text
    assert "reason Other (not compared)" in text
    assert "look_up Not recorded" in text
    assert long not in page
    assert long in ann.sees(f"{path}?step=2&whole=1")
    assert "1 with other arguments" in ann.reads(f"evals/{desk.eval['id']}")


def test_a_judges_verdict_is_marked_as_a_models(ann, desk, api):
    run_id = desk.record()
    eval = desk.start([run_id], judge=(judge := api.get(f"/agents/{desk.agent}")["model"]))
    desk.replies("No.")
    desk.replies('{"changed": true, "reason": "It refuses."}')
    desk.ended(eval)

    assert f"1 of the changes is only the opinion of the model {judge}" in ann.reads(f"evals/{eval['id']}")
    assert f"A model's opinion ({judge}): the meaning changed. It refuses." in ann.reads(
        f"evals/{eval['id']}/cases/{run_id}"
    )


def test_errors_are_counted_apart_and_many_cases_are_paged(ann, desk):
    assert "No evals yet" in ann.reads("evals")
    eval = desk.start([desk.record(), *range(10**9, 10**9 + 60)])
    desk.replies("Done.")
    desk.ended(eval)

    page = ann.sees(f"evals/{eval['id']}")

    assert "60 cases could not be compared" in page
    assert page.count('class="case-row"') == 25
    assert "No change in 1 case 60 errors" in ann.reads("evals")
    assert "Open the run" not in ann.reads(f"evals/{eval['id']}/cases/{10**9}")


def test_a_capped_eval_says_what_it_left_out(ann, priced):
    run_id = priced.record()
    eval = priced.ended(priced.start([run_id], max_cost_usd="0.000001"), "capped")

    text = ann.reads(f"evals/{eval['id']}")

    assert "Capped" in text
    assert "1 of 1 case was not finished" in text
    assert "Skipped" in ann.reads(f"evals/{eval['id']}/cases/{run_id}")


def test_a_case_that_is_the_same_can_fail_a_check_of_its_suite(ann, desk, api):
    run_id, suite = desk.record([REFUND]), api.post("/suites", 201, name="refunds", agent="support")
    api.put(f"/suites/{suite['id']}/runs/{run_id}", checks=[{"kind": "must_not_call", "tool": "refund"}])

    path = tries(tries(editor(ann, desk, "?suite=refunds"), step="estimate"), 302, step="start")
    desk.replies([REFUND], "Done.")
    desk.ended(api.get(f"/{path}"))

    assert "The suite refunds did not pass. Checks: 0 passed, 1 failed." in ann.reads(path)
    assert f"Same Hello #{run_id} Check failed" in ann.reads(path)
    assert "Checks of the suite refunds Check failed" in ann.reads(f"{path}/cases/{run_id}")


def test_the_headline_of_unchanged_cases_says_that_policy_would_stop_their_calls(ann, desk):
    desk.case(
        desk.record([REFUND]), [REFUND], "Done.", changes={"policy": {"rules": [{"tool": "*", "verdict": "ask"}]}}
    )

    for path in ("evals", f"evals/{desk.eval['id']}"):
        assert "No change in 1 case, but policy would stop 1 call" in ann.reads(path)


def test_a_misspelling_is_shown_before_the_start_and_with_the_result(ann, desk):
    desk.record()

    step = tries(tries(editor(ann, desk)), step="estimate", ignore="refnud.reason")

    assert "Did you mean 'refund'?" in step.text
    assert "Read the warning above." in step.text
    assert "Did you mean 'refund'?" in ann.reads(tries(step, 302, step="start"))


def test_an_unpriced_model_shows_its_cap_in_tokens(ann, desk):
    desk.record()

    assert "the cap is 2,000,000 tokens" in tries(editor(ann, desk)).text
