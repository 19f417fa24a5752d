"""`approvers: [user]`: an end user confirms their own action, and decides nothing else."""

import pytest

from handrail import Client
from handrail_server.integrations.notifications.slack.content import content_of
from handrail_server.runs.actions.asks import decide_for_user
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.queries.access import count_open_asks
from handrail_server.runs.queries.ask_progress import progress_of
from handrail_server.runs.verify import verify_conversation
from handrail_server.tenants.base.errors import Forbidden
from handrail_server.tenants.models import AuditEntry
from tests.runs.family import launch
from tests.support.api import Api
from tests.support.waiting import until
from tests.support.worker import call, tool

SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}


def rule(*approvers, name="pay", **more):
    return {"tool": name, "verdict": "ask", "approvers": list(approvers), **more}


def path(ask, verb="approve"):
    return f"/asks/{ask['id']}/{verb}"


@pytest.fixture
def bank(connect):
    tools = [tool("pay", side_effect=True, input_schema=SCHEMA), tool("wire", requires_approval=True)]
    return connect(tools=tools)


@pytest.fixture
def gated(api, model, bank, agent, ann):
    """Starts a run of Ann's whose call waits under the tenant's rules, and returns the ask."""

    def start(*rules, name="pay"):
        api.put("/policy", rules=rules)
        ann.send(agent)
        model.calls(call(name, amount=5))
        return api.open_asks()[0]

    return start


def test_the_user_sees_the_call_without_policy_and_only_they_confirm_it(api, bank, gated, ann, bob):
    ask = gated(rule("user", describe="SECRET {amount}", expires_after=600))
    run, shown = ask["run_id"], {"kind": "approval", "ask_id": ask["id"], "tool": "pay", "arguments": {"amount": 5}}
    for seen in (ann.run(run)["waiting_for"], *ann.events(run, "waiting_for_user")):
        assert seen.pop("expires_at")
        assert seen == shown
    assert (ask["audience"], ask["needs"][0]["can_approve"]) == ("user", ["user"])
    assert bob.post(path(ask), 404) == bob.post(f"/asks/{10**30}/approve", 404)
    assert "the end user" in api.post(path(ask), 403)["error"]
    ann.post(path(ask), 422, arguments={"amount": 500})

    assert ann.post(path(ask), 202)["run_id"] == run

    assert bank.tool_task()["approved_by"] == ["user"]
    assert ann.post(path(ask), 409) == {"error": "That call no longer waits for your confirmation."}
    entry = AuditEntry.objects.get(action="ask.approve", target=f"ask:{ask['id']}")
    assert (entry.actor[:6], entry.user, entry.details["as_user"]) == ("token:", "ann", True)
    assert not verify_conversation(Run.objects.get(id=run).conversation_id)


@pytest.mark.parametrize("by", ["user", "admin"])
def test_the_user_or_an_admin_declines(api, model, gated, ann, by):
    (ann if by == "user" else api).post(path(gated(rule("user")), "deny"), 202, reason="Too much")
    (told,) = model.finishes()
    assert ("declined by the user" in told, "Too much" in told) == (by == "user", True)


@pytest.mark.parametrize("rules", [[rule()], [rule("admin")], []], ids=["anyone", "admin", "the tool's demand"])
def test_an_approval_for_staff_does_not_exist_for_the_user(api, gated, ann, rules):
    ask = gated(*rules, name="pay" if rules else "wire")
    assert ann.run(ask["run_id"])["waiting_for"] is None
    for verb in ("approve", "deny"):
        ann.post(path(ask, verb), 404)
        api.post(path(ask, verb), 403, user="ann")
    api.open_asks()


@pytest.mark.parametrize("other", [rule(), rule("admin"), None], ids=["anyone", "admin", "the tool's demand"])
def test_a_confirmation_does_not_stand_in_for_staff(api, bank, gated, ann, other):
    ask = gated(rule("user", name="*"), *[other] * bool(other), name="pay" if other else "wire")
    ann.post(path(ask), 202)
    assert (api.get(f"/asks/{ask['id']}")["status"], ann.run(ask["run_id"])["waiting_for"]) == ("open", None)
    ann.post(path(ask), 409)
    api.post(path(ask), 202)
    assert len(bank.tool_task()["approved_by"]) == 2


def test_the_user_is_not_one_of_two_people_and_is_not_excluded_as_the_requester(api, gated, ann):
    ask = gated(rule("user"), rule(approvals=2, exclude_requester=True))
    ann.post(path(ask), 202)
    assert [need["missing"] for need in api.get(f"/asks/{ask['id']}")["needs"]] == [2]
    for option in ({"approvals": 2}, {"exclude_requester": True}):
        assert "second rule" in str(api.put("/policy", 422, rules=[rule("user", "admin", **option)]))


def test_after_an_edit_by_staff_the_user_confirms_again(api, bank, gated, ann):
    ask = gated(rule("user"), rule("admin"))
    ann.post(path(ask), 202)
    api.post(path(ask), 202, arguments={"amount": 9})
    waiting = ann.run(ask["run_id"])["waiting_for"]
    assert waiting["arguments"] == {"amount": 9}
    ann.post(path(ask), 409)
    ann.post(f"/asks/{waiting['ask_id']}/approve", 202)
    assert bank.tool_task()["input"] == {"amount": 9}


def test_the_policy_in_force_says_whose_ask_it_is(api, gated, ann):
    ask = gated(rule("user"))
    api.post("/groups", name="user", members=[])
    api.put("/policy", rules=[rule("group:user")])
    assert ann.run(ask["run_id"])["waiting_for"] is None
    ann.post(path(ask), 409)
    api.put("/policy", rules=[rule("user", "admin")])
    ann.post(path(ask), 202)


def test_a_backend_passes_on_its_users_decision(api, admin, bank, gated):
    ask = gated(rule("user"))
    key = api.post("/keys", role="client")["key"]
    with Api(api.url, key) as backend:
        backend.post(path(ask), 403)
        backend.post(path(ask), 403, user="bob")
        backend.post(path(ask), 422, user="ann", arguments={"amount": 1})
    with pytest.raises(Forbidden, match="token or an API key"):
        decide_for_user(admin, "ann", ask["id"], True)
    with Client(api.url, key) as client:
        client.approve(ask["id"], user="ann")
    assert bank.tool_task()["approved_by"] == ["user"]


def test_a_run_without_a_user_is_denied_unless_staff_are_named_too(api, model, bank, agent):
    api.put("/policy", rules=[rule("user")])
    api.send(agent)
    model.calls(call("pay", amount=5))
    assert "this run has no user" in model.finishes()[0]
    api.put("/policy", rules=[rule("user", "operator")])
    api.send(agent)
    model.calls(call("pay", amount=5))
    (ask,) = api.open_asks()
    assert ask["audience"] is None
    api.post(path(ask), 202)
    bank.tool_task()


def test_the_user_confirms_a_childs_call(api, model, bank, agent, ann):
    api.agent("child")
    api.put("/policy", rules=[rule("user")])
    run = ann.send(agent)
    model.calls(launch("Pay"))
    model.calls(call("pay", amount=5))
    waiting = until(lambda: ann.run(run)["waiting_for"])
    assert ann.post(f"/asks/{waiting['ask_id']}/approve", 202)["run_id"] == run
    bank.tool_task()


def test_a_lost_call_is_for_staff(api, bank, gated, ann):
    ann.post(path(gated(rule("user"))), 202)
    bank.fail(bank.tool_task(), "Cut off", may_have_run=True)
    (lost,) = api.open_asks()
    assert (lost["kind"], lost["approvers"], ann.run(lost["run_id"])["waiting_for"]) == ("lost_call", [], None)
    ann.post(path(lost), 404)
    api.post(path(lost), 403, user="ann")
    api.post(path(lost), 202)


def test_slack_has_buttons_only_while_staff_can_approve(api, gated):
    row = Ask.objects.get(id=gated(rule("user"))["id"])

    def buttons():
        return content_of(row, awaits_only_user=progress_of([row])[row.id].awaits_only_user).buttons

    assert not buttons()
    api.put("/policy", rules=[rule("user"), rule()])
    assert buttons()


@pytest.mark.parametrize(
    ("rules", "counted"),
    [([rule("user")], 0), ([rule("user", "operator")], 1), ([rule("user"), rule("admin")], 1), ([rule()], 1)],
)
def test_the_badge_leaves_out_what_only_the_user_can_confirm(admin, gated, rules, counted):
    gated(*rules)
    assert count_open_asks(admin.tenant) == (1, counted)


def test_the_badge_counts_a_confirmed_call_that_staff_must_approve_too(admin, gated, ann):
    ann.post(path(gated(rule("user"), rule())), 202)
    assert count_open_asks(admin.tenant) == (1, 1)
