"""The owner's policy applies to every tenant, and no tenant can loosen it."""

import pytest

from handrail.wire import Tool
from handrail_server.agents.config.cache import current_config
from handrail_server.runs.policy_preview.permissions import permissions_of
from handrail_server.tenants.models import User
from tests.dashboard.pages.people import Person
from tests.dashboard.pages.policy_pages import press
from tests.support.worker import call, tool

ASK = {"tool": "refund", "verdict": "ask", "when": [{"arg": "amount", "op": ">", "value": 100}], "approvers": ["admin"]}
ALLOW_ALL = [{"tool": "*", "verdict": "allow"}]


def test_no_tenant_can_loosen_it_and_explain_names_it(owner, api, api_as, admin, model, connect):
    shop = connect(tools=[tool("refund")])
    agent = api.agent(policy={"rules": ALLOW_ALL})
    api.put("/policy", rules=ALLOW_ALL)
    api.send(agent)
    request = model.request()
    owner.put("/installation/policy", rules=[ASK])

    model.say(request, "", call("refund", amount=500), call("refund", amount=5))
    assert shop.tool_task()["input"] == {"amount": 5}
    (ask,) = api.open_asks()
    api_as(admin, "operator").post(f"/asks/{ask['id']}/approve", 403)
    decided_by = api.post("/policy/explain", agent=agent, tool="refund", arguments={"amount": 500})["decided_by"]
    assert (decided_by["layer"], decided_by["verdict"], decided_by["rule_number"]) == ("installation", "ask", 1)


def test_it_binds_later_tenants_and_calls_that_already_wait(owner, customer, connect):
    owner.put("/installation/policy", rules=[{"tool": "wait", "verdict": "deny"}])
    api = customer()
    model = connect(api.key, capabilities=["llm"])
    connect(api.key, tools=[tool("refund")]).send("phx_leave", {})
    run = api.send(api.agent())
    assert "wait" not in [each["name"] for each in model.calls(call("refund"))["tools"]]
    api.reaches(run, "blocked")

    owner.put("/installation/policy", rules=[{"tool": "refund", "verdict": "deny"}])
    shop = connect(api.key, tools=[tool("refund")])
    assert "denied by policy" in model.finishes()[0]
    assert shop.unread() == []


def test_raising_an_agents_limit_does_not_lift_the_installations(owner, api, model):
    owner.put("/installation/policy", limits={"max_requests": 2})
    run = api.send(api.agent(policy={"limits": {"max_requests": 1, "on_limit": "ask"}}))
    model.calls(call("list_agents"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"max_requests": 50})
    model.calls(call("list_agents"))
    assert "the installation's policy" in api.reaches(run, "failed")["error"]


def test_it_can_disable_delegation_and_loosens_nothing(owner, api):
    owner.put("/installation/policy", subagents={"mode": "disabled"}, rules=ALLOW_ALL)
    agent = api.agent(memory=True)
    launch = api.post("/policy/explain", agent=agent, tool="launch_agent", arguments={"agent_name": "helper"})
    assert (launch["verdict"], launch["decided_by"]["layer"]) == ("deny", "installation")
    assert api.post("/policy/explain", agent=agent, tool="memory_write")["verdict"] == "ask"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"limits": {"on_limit": "ask"}}, "limits.on_limit"),
        ({"subagents": {"mode": "allowlist"}}, "subagents.mode"),
        ({"rules": [ASK | {"approvers": ["cfo@example.com"]}]}, "rules.0.approvers"),
    ],
)
def test_settings_that_a_tenants_admin_could_get_around_are_refused(owner, change, field):
    before = owner.get("/installation/policy")
    assert list(owner.put("/installation/policy", 422, otherwise="deny", **change)["error"]) == [field]
    assert owner.get("/installation/policy") == before


def test_an_approval_can_be_kept_for_the_owners_key(owner, customer, connect):
    owner.put("/installation/policy", rules=[{"tool": "refund", "verdict": "ask", "approvers": ["owner"]}])
    api = customer()
    worker = connect(api.key, capabilities=["llm"], tools=[tool("refund")])
    api.send(api.agent())
    worker.calls(call("refund"))
    api.post(path := f"/asks/{api.open_asks()[0]['id']}/approve", 403, on_behalf_of="owner:sign-up")
    owner.post(path, 202, {"Handrail-Tenant": api.slug})
    assert worker.tool_task()["approved"]


def test_the_owner_edits_it_in_the_dashboard_and_members_can_only_read_it(owner, admin):
    member, boss = Person(admin, "admin"), Person(admin, "viewer")
    User.objects.filter(email=boss.email).update(is_owner=True)
    form = boss.opens("policies/installation", "policy")
    assert "The installation When no rule matches" in press(form, "preview", otherwise="ask").text
    refused = press(press(form, "add"), "save", 422, tool="refund", approvers="cfo@example.com")
    assert "The approvers of rule 1 can name roles and owners here, but not cfo@example.com" in refused.text
    form.is_accepted(do="save", otherwise="ask")
    assert owner.get("/installation/policy")["otherwise"] == "ask"
    assert press(form, "save", 409, otherwise="deny").clashes == ["Ask a person"]
    assert "Only the installation's owner can change this policy" in member.reads("policies/installation")


def test_what_it_forbids_shows_as_denied_and_not_as_a_tool_that_the_agent_lacks(owner, api, admin):
    owner.put("/installation/policy", subagents={"mode": "disabled"}, rules=[{"tool": "wait", "verdict": "deny"}])
    agent = api.agent()

    permissions = permissions_of(current_config(admin.tenant.id), agent)

    assert (permissions.for_tool(Tool("wait")), permissions.for_tool(Tool("memory_recall"))) == ("deny", None)
    assert permissions.launches[agent].cause == "the installation's policy (disabled)"
