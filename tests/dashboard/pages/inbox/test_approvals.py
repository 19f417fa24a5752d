"""Approving, editing and denying tool calls in the inbox."""

import html
import json
import re

import pytest

from handrail_server.agents import actions
from handrail_server.agents.policies.tenant_policy import update_tenant_policy
from handrail_server.dashboard.pages.components.invisible_characters import escape_invisible
from handrail_server.runs.models import Ask
from tests.dashboard.pages.people import invalid_fields, page_text
from tests.support.worker import call, tool

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}, "amount": {"type": "number"}}}
ASK = {"tool": "refund", "verdict": "ask"}
OVER_1000 = [{"arg": "amount", "op": ">", "value": 1000}]


@pytest.fixture
def shop(connect):
    return connect(tools=[tool("refund", side_effect=True, input_schema=SCHEMA), tool("mail", side_effect=True)])


@pytest.fixture
def gated(api, model, shop):
    """Starts a run whose refund waits for approval. Returns the paths of the ask and of the run."""

    def start(*rules, then=(), **arguments):
        run_id = api.send(api.agent(policy={"rules": rules or [ASK]}))
        model.calls(call("refund", **(arguments or {"to": "ann", "amount": 500})), *then)
        return f"inbox/{api.open_asks()[0]['id']}", f"runs/{run_id}"

    return start


def edit(amount):
    return json.dumps({"to": "ann", "amount": amount})


def reviewed(person, ask, arguments):
    """The form of an approval, after its arguments were edited as JSON and sent for review."""
    form = person.opens(ask, "ask-approval").is_refused(200, press="json")
    return form.is_refused(200, verdict="review", arguments=arguments)


def test_an_approval_shows_the_call_its_rule_and_deadline_and_then_its_result(gated, shop, operator):
    ask, run = gated({**ASK, "expires_after": 7500})
    for page in (operator.reads(ask), operator.reads(run)):
        for shown in ('to "ann" amount 500', "Rule 1 of the policy of agent:helper", "Any operator", "Expires in 2h"):
            assert shown in page
    assert "wants to call refund, and waits for approval. Without approval the call is denied in 2h" in operator.reads(
        run
    )
    operator.is_refused(ask, 200, text="Yes")
    assert shop.unread() == []
    operator.opens(ask, "ask-approval").is_accepted(verdict="approve")
    shop.returns(shop.tool_task(), "Refunded")
    assert "The call's result Refunded" in operator.reads(ask)
    assert f"Approved by {operator.email}" in operator.reads(run)


def test_an_edit_is_reviewed_before_it_runs_and_stays_on_record(gated, shop, operator):
    ask, run = gated()
    edited = '{"amount": 50, "note": null}'
    changes = 'to Was "ann" amount Was 500 Now 50 note Now null'
    form = reviewed(operator, ask, edited)
    assert changes in form.text
    assert shop.unread() == []
    form.is_accepted(verdict="approve")
    assert shop.tool_task()["input"] == {"amount": 50, "note": None}
    assert f"Edited before approval {changes} refund 2 arguments, as edited amount 50 note null" in operator.reads(ask)
    assert "Call refund with amount: 50, note: null Approved Edited" in operator.reads("inbox?show=decided")
    assert f'Edited and approved by {operator.email} Arguments, as edited Raw {{ "amount": 50' in operator.reads(run)


def test_an_approved_call_that_no_worker_has_received_is_not_said_to_run(gated, shop, operator):
    ask, _ = gated()
    shop.close()
    reviewed(operator, ask, edit(5)).is_accepted(verdict="approve")
    assert "The call Waiting for a worker" in operator.reads(ask)
    assert not re.search("Running|it ran|result", operator.reads(ask))


def test_a_bad_edit_is_kept_and_told_what_is_wrong(gated, shop, operator):
    ask, _ = gated(ASK, {**ASK, "verdict": "deny", "when": OVER_1000})
    for verdict, typed, fault in [
        ("review", '{"amount": 5,}', "line 1, column 1"),
        ("review", "[]", "must be a JSON object"),
        ("review", edit(500), "Nothing has changed"),
        ("approve", "", "must be valid JSON"),
        ("approve", edit("lots"), "amount must be a number."),
    ]:
        page = operator.is_refused(ask, verdict=verdict, arguments=typed)
        assert invalid_fields(page) == ["arguments"]
        assert fault in page_text(page)
        assert "".join(f"{typed}</textarea>".split()) in "".join(html.unescape(page).split())
    form = reviewed(operator, ask, edit(5000)).is_refused(verdict="approve")
    assert (form.invalid, json.loads(form.values["arguments"])["amount"]) == (["arguments"], 5000)
    assert "Arguments would be denied by rule 2" in form.text
    assert shop.unread() == []


def test_an_edit_that_needs_another_approver_is_kept(gated, operator):
    ask, _ = gated(ASK, {**ASK, "when": OVER_1000, "approvers": ["admin"]})
    form = operator.opens(ask, "ask-approval").is_refused(200, verdict="review", **{"arg.amount": "5000"})
    form = form.is_refused(403, verdict="approve")
    assert "Policy names who decides this call: admin" in form.text
    assert form.values["arg.amount"] == "5000"


def test_whoever_may_not_decide_is_told_why(gated, boss, operator, viewer):
    ask, _ = gated({**ASK, "approvers": ["admin"]})
    assert "The policy allows only admin to decide it" in operator.reads(ask)
    assert "viewer role can't" in viewer.reads(ask)
    assert ['value="approve"' in person.sees(ask) for person in (viewer, operator, boss)] == [False, False, True]
    operator.is_refused(ask, 403, verdict="approve")
    viewer.is_refused(ask, 403, verdict="review", arguments=edit(1))


def test_a_second_different_decision_is_told_who_decided_first(gated, boss, operator):
    ask, _ = gated()
    late = reviewed(operator, ask, edit(3))
    reviewed(boss, ask, edit(1)).is_accepted(verdict="approve")
    page = late.is_refused(409, verdict="approve", text="Or deny?").text
    assert 'so your decision was not sent. Reason Or deny? Your edit { "to": "ann", "amount": 3 }' in page
    for person, verdict in [(operator, "review"), (operator, "approve"), (boss, "approve")]:
        page = page_text(person.is_refused(ask, 409, verdict=verdict, arguments=edit(2)))
        assert f"{boss.email} decided first" in page
        assert edit(2) in page


def test_the_transcript_says_who_or_what_denied_a_call_and_what_was_skipped(gated, model, operator):
    ask, run = gated(ASK, {**ASK, "verdict": "deny", "when": OVER_1000}, then=[call("mail")])
    assert "mail Queued" in operator.reads(run)
    operator.submits(ask, verdict="deny", text="Too much")
    model.calls(call("refund", amount=5000))
    page = operator.reads(run)
    for shown in (f"Denied by {operator.email}", "They said: Too much", "mail Skipped", "Denied by rule 2 of the"):
        assert shown in page


def test_a_deferred_call_is_the_runs_reason(api, model, shop, operator):
    run_id = api.send(api.agent())
    model.calls(call("mail"))
    shop.result(shop.tool_task(), status="deferred")
    page = operator.reads(f"runs/{run_id}")
    assert "The result of mail was deferred" in page
    assert "mail Deferred" in page


def test_nothing_in_the_arguments_is_hidden_from_the_approver(gated, operator):
    ask, run = gated(padding="x" * 5000 + "the end", to="<b>ann\u202egpj.exe", **{"cc\u200b": "\\u202e"})
    for path in (ask, run, f"{ask}/text?part=arguments"):
        assert not {"\u202e", "\u200b"} & set(operator.sees(path))
    page = operator.sees(ask)
    assert r"&lt;b&gt;ann<mark>\u202e</mark>gpj.exe" in page
    assert page.count("<mark>") == 2
    for shown in ("invisible or change the direction", "too long to show at once", "1009 more characters"):
        assert shown in page_text(page)
    assert "the end" in operator.reads(f"{ask}/text?part=arguments")


def test_revealing_keeps_the_meaning_of_json_and_leaves_real_text_alone():
    unseen = "\x7f\xa0\xad\u2028\u2066\u3164\ufe0f\U000e0041"
    assert escape_invisible(f'"{unseen}"').isascii()
    assert "\x7f" not in escape_invisible(unseen)
    assert json.loads(escape_invisible(f'"{unseen}"')) == unseen
    assert escape_invisible("Zoë 東京 שלום 🙂") == "Zoë 東京 שלום 🙂"


def test_an_approval_gives_the_rule_as_it_was_when_it_asked(admin, api, gated, viewer):
    ask, run = gated({**ASK, "when": OVER_1000}, to="ann", amount=5000, lines=[1, 2])
    agent = api.get("/agents")[0]["id"]
    assert "Call refund with to: “ann”, amount: 5000, lines: 2 items" in viewer.reads("inbox")
    assert f'policies/agents/{agent}">Open the policy' in viewer.sees(run)
    assert "ask refund when amount > 1000" in viewer.reads(run)
    assert "has changed since" not in viewer.reads(ask)
    for limit in (2000, 3000):
        rule = {**ASK, "when": [{"arg": "amount", "op": ">", "value": limit}]}
        actions.update_agent(admin, agent, {"policy": {"rules": [rule]}})
    page = viewer.reads(ask)
    assert "ask refund when amount > 1000" in page
    assert "The policy has changed since." in page


def test_an_approval_names_the_tenants_rule_also_in_the_words_of_an_earlier_release(admin, api, model, viewer):
    update_tenant_policy(admin, {"rules": [{"tool": "list_agents", "verdict": "ask"}]})
    api.send(api.agent())
    model.calls(call("list_agents"))
    (ask,) = api.open_asks()
    assert ask["reason"] == "rule 1 of the tenant's policy"

    for reason in (ask["reason"], "rule 1 of the policy of tenant"):
        Ask.objects.update(reason=reason)
        assert "ask list_agents" in viewer.reads(f"inbox/{ask['id']}")


def test_a_limit_ask_has_one_heading_and_a_row_in_words(api, model, viewer):
    run_id = api.send(api.agent(policy={"limits": {"max_requests": 1, "on_limit": "ask"}}))
    model.calls(call("list_agents"))
    ask = api.open_asks()[0]["id"]
    assert viewer.reads(f"runs/{run_id}").count("helper has reached a usage limit") == 1
    page = viewer.reads(f"inbox/{ask}")
    assert "Raise the limit to 2 model requests?" in page
    assert page.count("helper has reached a usage limit") == 1
