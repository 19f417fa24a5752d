"""Every way of saving a policy gives the same warnings."""

import pytest

from handrail_server.agents.models import Agent
from handrail_server.tenants import tenancy
from handrail_server.tenants.keys import api_keys
from tests.dashboard.pages.people import Person
from tests.support.api import Api
from tests.support.installation import reset_installation

REFUND = {"name": "refund", "input_schema": {"type": "object", "properties": {"postcode": {"type": "string"}}}}
RULES = [
    {"tool": "refunds", "verdict": "deny"},
    {"tool": "Refund", "verdict": "deny"},
    {"tool": "refund", "verdict": "ask", "approvers": ["admin", "nobody@example.com"]},
    {"tool": "refund", "verdict": "deny", "when": [{"arg": "postcode", "op": "in", "value": [10115, "SW1A"]}]},
    {"tool": "wait", "verdict": "deny", "when": [{"arg": "seconds", "op": ">", "value": 60}]},
]
CALLERS = "If a calling program, a page or a served agent brings the tool, the rule works as it is."
SAID = [
    f"No known tool matches `refunds`. Did you mean 'refund'? {CALLERS}",
    f"No known tool matches `Refund`. Did you mean 'refund'? {CALLERS}",
    "The approver `nobody@example.com` is no member of this tenant, and so can't approve.",
    "`postcode` is text, and 10115 in the list is not. Check its quotes.",
]


def expected(whose="the policy", prefix=""):
    return [f"{prefix}Rule {number} of {whose}: {text}" for number, text in enumerate(SAID, 1)]


def warnings(api, method, path, **body):
    response = api.http.request(method, path, json=body)
    assert response.is_success, response.text
    return response.json()["warnings"]


@pytest.fixture(autouse=True)
def refund(connect):
    connect(tools=[REFUND])


def test_rest_warns_of_an_agent_s_policy_a_worker_s_and_the_tenant_s(api, api_as, admin):
    policy = {"rules": RULES}
    assert warnings(api, "POST", "/agents", name="a", policy=policy) == expected()
    assert warnings(api, "PUT", f"/agents/{api.agent('b')}", policy=policy) == expected()
    assert warnings(api, "PUT", "/policy", **policy) == expected()
    worker = api_as(admin, "worker")
    assert warnings(worker, "POST", "/agents", name="c", policy=policy) == expected("the worker's policy")
    assert warnings(api, "PUT", "/policy", rules=RULES[4:]) == []


@pytest.mark.parametrize("dry_run", [True, False])
def test_apply_warns_of_the_same(api, dry_run):
    policy = {"rules": RULES}
    reply = api.post("/apply", dry_run=dry_run, policy=policy, agents=[{"name": "a", "policy": policy}])
    assert reply["warnings"] == expected() + expected(prefix="'a': ")


def test_the_pages_warn_of_the_same(api, admin):
    id, boss = api.agent(policy={"rules": RULES}), Person(admin, "admin")
    api.put("/policy", rules=RULES)
    for path in (f"agents/{id}", f"policies/agents/{id}", "policies/tenant"):
        page = boss.reads(path).replace(" .", ".")
        assert [text for text in SAID if text.replace("`", "") not in page] == [], path


def test_the_installation_s_policy_may_name_any_tenant_s_tool(node):
    with Api(node.url, api_keys.create_installation_key(tenancy.COMMAND_LINE_OWNER, "owner", "owner")[1]) as owner:
        try:
            rules = [{"tool": "REFUND", "verdict": "deny"}, {"tool": "refund", "verdict": "ask"}]
            said = warnings(owner, "PUT", "/installation/policy", rules=rules)
        finally:
            reset_installation()
    assert said == [f"Rule 1 of the policy: No known tool matches `REFUND`. Did you mean 'refund'? {CALLERS}"]


def test_a_viewer_is_no_approver_and_an_operator_is(api, admin):
    viewer, operator = (Person(admin, role).email for role in ("viewer", "operator"))
    said = warnings(
        api, "PUT", "/policy", rules=[{"tool": "refund", "verdict": "ask", "approvers": [viewer, operator]}]
    )
    assert said == [f"Rule 1 of the policy: The approver `{viewer}` is a viewer, and so can't approve."]


def test_a_flood_of_warnings_is_cut_short_and_the_policy_is_saved(api):
    said = warnings(api, "POST", "/agents", name="many", policy={"rules": RULES[:1] * 500})
    assert (len(said), said[-1]) == (51, "There are more warnings. They appear once these are fixed.")
    assert len(Agent.objects.get(id=api.get("/agents")[0]["id"]).policy["rules"]) == 500


def test_an_allowlist_without_its_mode_is_refused_or_for_a_norns_client_warned_of(api, api_as, admin):
    listed = {"subagents": {"allowed_agents": ["helper"]}}
    id = api.agent()
    for refusal in (
        api.put("/policy", 422, **listed),
        api.put(f"/agents/{id}", 422, policy=listed),
        api.post("/apply", 422, agents=[{"name": "b", "policy": listed}]),
        api_as(admin, "worker").post("/agents", 422, name="b", policy=listed),
    ):
        assert "has no effect in mode 'open'" in str(refusal)
    (warning,) = warnings(api, "POST", "/agents", name="b", model_config=listed)
    assert "restricts nothing" in warning


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"tools": ["refund"]}, "`launch_agent` is not among its tools"),
        ({"delegation": "oneshot_only"}, "oneshot_only"),
    ],
)
def test_an_allowlist_warns_if_the_agent_has_no_tool_to_launch_with(api, settings, why):
    api.agent("helper")
    agent = {"name": "lead", "policy": {"subagents": {"mode": "allowlist", "allowed_agents": ["helper"]}}}
    assert api.post("/apply", dry_run=True, agents=[agent])["warnings"] == []
    (applied,) = api.post("/apply", dry_run=True, agents=[agent | settings])["warnings"]
    (said,) = warnings(api, "POST", "/agents", **agent, **settings)
    assert (applied, why in said) == (f"'lead': {said}", True)


def test_apply_counts_the_members_that_a_group_has_in_the_same_file(api, admin):
    groups = [{"name": "finance", "members": [Person(admin, "operator").email]}]
    rules = [{"tool": "refund", "verdict": "ask", "approvers": ["group:finance"], "approvals": n} for n in (1, 2)]
    (warning,) = api.post("/apply", groups=groups, policy={"rules": rules, "limits": api.get("/policy")["limits"]})[
        "warnings"
    ]
    assert warning.startswith("Rule 2 of the policy: It needs 2 of group:finance, but only 1 of them")


def test_a_rule_for_a_callers_tool_is_said_to_work_and_no_unrelated_tool_is_suggested(api):
    (said,) = warnings(api, "PUT", "/policy", rules=[{"tool": "delete_*", "verdict": "deny"}])
    assert said.endswith(f"No known tool matches `delete_*`. Start its worker, or check the name. {CALLERS}")
