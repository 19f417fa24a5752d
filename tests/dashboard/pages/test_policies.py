"""The policy editor, the grid of launches, the graph and Explain."""

import re

import pytest

from handrail_server.agents import actions
from handrail_server.agents.policies import tenant_policy
from handrail_server.agents.policies.edits import PolicyConflict, PolicyEdit, policy_digest, save_edits
from handrail_server.dashboard.pages.policies.forms import rule_form
from handrail_server.dashboard.pages.policies.views import launch_matrix
from handrail_server.policies.schema import OPEN_POLICY, Rule
from handrail_server.tenants.base.errors import Invalid
from tests.dashboard.pages.form_filler import FormFiller
from tests.dashboard.pages.people import Person
from tests.support.concurrently import together
from tests.support.worker import call, tool

REFUND = tool("refund", input_schema={"type": "object", "properties": {"amount": {"type": "number"}}})


def make(admin, name, **policy):
    return actions.create_agent(admin, {"name": name, "policy": policy}).id


def only(*names):
    return {"mode": "allowlist", "allowed_agents": list(names)}


def policy_of(admin, id):
    return actions.as_written(actions.get_agent(admin.tenant, id), actions.agent_names(admin.tenant)).policy


def test_a_rule_is_written_previewed_and_saved_without_script(api, model, connect, agent, boss):
    shop = connect(tools=[REFUND])
    run_id = api.send(agent)
    model.calls(call("refund", amount=5000), call("refund", amount=5))
    shop.tool_task()

    form = FormFiller(boss, f"policies/agents/{agent}").press("add").press("add-condition", tool="refund")
    form = form.press("add-condition", arg_0="wrong").press("remove-condition:0", arg_1="amuont", op_1=">", value_1="x")
    form = form.press("preview", 422, expires_after="soon")
    assert (form.marked, form.values["arg_0"]) == (["value_0", "expires_after"], "amuont")
    form = form.press("close:0", value_0="$1000", expires_after="1.5 hours", approvers="admin")
    assert "argument amuont , so the condition always holds. Did you mean 'amount'?" in form.text

    form = form.press("edit:0").press("preview", arg_0="amount", max_cost_usd="$0,50", max_tokens="1,000")
    assert "1 of 2 recent calls would change" in form.text
    assert f'/runs/{run_id}"' in form.page
    assert api.get(f"/agents/{agent}")["policy"]["rules"] == []

    assert form.press("save", 422, max_depth="21").marked == ["max_depth"]
    form = form.press("save", 302)
    saved = api.get(f"/agents/{agent}")["policy"]
    assert saved["rules"][0]["when"] == [{"arg": "amount", "op": ">", "value": 1000}]
    assert (saved["rules"][0]["expires_after"], saved["rules"][0]["approvers"]) == (5400, ["admin"])
    assert (saved["limits"]["max_cost_usd"], saved["limits"]["max_tokens"]) == ("0.5", 1000)


def test_a_long_policy_fits_the_form_and_rules_can_go_while_another_is_open(admin, boss):
    tenant_policy.update_tenant_policy(admin, {"rules": [{"tool": f"t{n}", "verdict": "deny"} for n in range(130)]})
    form = FormFiller(boss, "policies/tenant").press("edit:2").press("remove:0", tool="edited").press("remove:2")
    form.press("save", 302)
    assert [rule.tool for rule in tenant_policy.get_tenant_policy(admin.tenant).rules[:3]] == ["t1", "edited", "t4"]


@pytest.mark.parametrize(
    ("op", "values"),
    [
        (
            "==",
            [
                "100",
                100,
                0.5,
                1.125,
                -2.375,
                "1.000",
                "$5",
                "€5",
                "007",
                "1,000",
                True,
                "true",
                None,
                "",
                " padded ",
                "two\nlines",
                {"a": [1]},
            ],
        ),
        ("in", [["EUR", "USD"], ["a,b"], ["1", 1], [""], [1.125, 1], ["1,000", "[x"]]),
        ("matches", ["^a, b$ ", "100", '"quoted"', ""]),
    ],
)
def test_opening_a_rule_and_closing_it_changes_no_value(op, values):
    when = [{"arg": "a", "op": op, "value": value} for value in values]
    rule = Rule.model_validate({"tool": "t", "verdict": "ask", "valid_for": 90, "when": when})
    assert rule_form.read_rule(rule_form.fields_of(rule)).model_dump_json() == rule.model_dump_json()


def test_the_slower_of_two_admins_keeps_their_typing_and_sees_the_others_change(admin, boss):
    id, rival = make(admin, "lead"), Person(admin, "admin")
    mine = FormFiller(boss, f"policies/agents/{id}").press("add")
    FormFiller(rival, f"policies/agents/{id}").press("save", 302, otherwise="deny")
    mine = mine.press("close:0", tool="wait").press("save", 409, max_requests="7")
    assert f"{rival.email} changed the policy of lead" in mine.text
    assert "When no rule matches Was: allow Now: deny" in mine.text
    assert policy_of(admin, id).rules == []
    mine.press("save", 302, otherwise="deny")
    assert (policy_of(admin, id).rules[0].tool, policy_of(admin, id).limits.max_requests) == ("wait", 7)


def test_of_two_saves_at_the_same_moment_one_wins(admin):
    def saving(verdict):
        return lambda: save_edits(admin, [PolicyEdit(None, {"otherwise": verdict}, policy_digest(OPEN_POLICY))])

    outcomes = together(saving("ask"), saving("deny"))
    assert sorted(isinstance(outcome, PolicyConflict) for outcome in outcomes) == [False, True]


def test_the_matrix_saves_only_changed_rows_and_keeps_columns_that_it_does_not_show(admin, boss, monkeypatch):
    monkeypatch.setattr(launch_matrix, "_AGENTS_PER_SIDE", 3)
    z = make(admin, "z")
    a, b, c = make(admin, "a"), make(admin, "b", subagents=only("z")), make(admin, "c")
    form = FormFiller(boss, "policies")
    assert f"launch_{a}_{z}" not in form.values
    actions.update_agent(admin, c, {"policy": {"subagents": {"mode": "disabled"}}})
    form = form.press("preview", **{f"launch_{a}_{b}": False, f"launch_{b}_{a}": True})
    assert "Allowlist Now: a, c, z" in form.text

    actions.update_agent(admin, b, {"policy": {"otherwise": "ask"}})
    form = form.press("save", 409)
    assert "admin@example.com changed the policy of b" in form.text
    assert policy_of(admin, a).subagents.mode == "open"
    form.press("save", 302)
    assert [policy_of(admin, id).subagents.allowed_agents for id in (a, b)] == [["a", "c", "z"], ["a", "z"]]
    assert (policy_of(admin, b).otherwise, policy_of(admin, c).subagents.mode) == ("ask", "disabled")


def test_the_grid_the_graph_and_explain_agree(api, admin, connect, viewer):
    connect(tools=[REFUND])
    gated = {"tool": "launch_agent", "verdict": "ask", "when": [{"arg": "agent_name", "op": "==", "value": "<b>"}]}
    large = {"tool": "refund", "verdict": "deny", "when": [{"arg": "amount", "op": ">", "value": 100}]}
    actions.create_agent(admin, {"name": "<b>", "tools": ["wait"]})
    make(admin, "lead", rules=[gated, large], subagents=only("<b>", "lead"))
    assert "<b> \N{EN DASH} Not among its tools lead refund Depends" in viewer.reads("policies/tools?tool=refund")
    assert re.findall("<title>(.* may launch .*)</title>", viewer.sees("policies/graph")) == [
        "lead may launch &lt;b&gt;: ask"
    ]
    explained = viewer.reads('policies/explain?agent=lead&tool=refund&arguments={"amount":500}')
    assert (
        "Decided by Deny refund when amount > 100 Rule 2 of the policy of agent:lead Open Wins over Allow" in explained
    )
    assert "Arguments must be valid JSON" in viewer.reads("policies/explain?agent=lead&tool=refund&arguments={")


def test_a_crowd_of_agents_with_the_same_arrows_is_one_box(admin, viewer):
    names = [f"worker-{n}" for n in range(20)]
    ids = [make(admin, name, subagents={"mode": "disabled"}) for name in names]
    make(admin, "lead", subagents=only(*names))
    assert "lead may launch worker-0 and 19 more" in viewer.reads("policies/graph")
    assert "lead may launch worker-7: allow" in viewer.reads(f"policies/graph?agent={ids[7]}")


def test_others_see_a_policy_with_what_a_worker_sent_and_change_nothing(api_as, admin, outsider, operator, boss):
    sent = {"rules": [{"tool": "wait", "verdict": "deny"}], "subagents": {"mode": "disabled"}}
    path = f"policies/agents/{api_as(admin, 'worker').agent(policy=sent)}"
    form = FormFiller(operator, path)
    assert re.search("Sent by a worker .* Deny wait May launch disabled .* That takes the admin role", form.text)
    assert not form.buttons
    for address in (path, "policies/tenant", "policies"):
        operator.is_refused(address, 403, do="preview")
    foreign = make(outsider, "foreign")
    boss.sees(f"policies/agents/{foreign}", 404)
    boss.is_refused(f"policies/agents/{foreign}", 404, do="save")
    boss.submits("policies", do="save", rows=foreign, **{f"mode_{foreign}": "disabled"})
    assert policy_of(outsider, foreign).subagents.mode == "open"


def value_of(op, typed):
    fields = {"tool": "t", "verdict": "ask", "arg_0": "cents", "op_0": op, "value_0": typed}
    return rule_form.read_rule(fields).when[0].value


def test_a_condition_reads_money_under_every_test_and_refuses_a_number_with_two_meanings():
    for op, typed, value in [
        ("==", "$5", 5), ("!=", "0,50 USD", 0.5), (">", "$1,000.00", 1000.0), ("<", "0.125", 0.125),
        ("in", "10115, 01067, SW1A", [10115, "01067", "SW1A"]), ("==", "+4930123", "+4930123"), ("==", "1.10", "1.10"),
        ("!=", "1e3", "1e3"), ("in", "[1.10, 1.5]", ["1.10", 1.5]), ("==", "01.02", "01.02"), ("==", "12:30", "12:30"),
        (">", "1.10", 1.1), ("==", "$9.90", 9.9), ("==", "1.1250", 1.125), ("==", "1e-7", 1e-7),
        (">", "1.1250", 1.125), ("in", "$5, 1000, EUR", [5, 1000, "EUR"]), ("in", "1,2,3", [1, 2, 3]),
        ("in", '"a, b", "c"', ["a, b", "c"]), ("==", '"$5"', "$5"), ("==", "02134", "02134"),
        ("==", "10.0.0.1", "10.0.0.1"), ("==", "USD", "USD"), ("matches", "1.000", "1.000"),
    ]:  # fmt: skip
        assert repr(value_of(op, typed)) == repr(value), typed
    for op, typed in [
        ("in", "1,000, 2,000"), ("in", "100,200"), ("in", "0,5"), ("in", "[1,000]"), ("in", "1.000, 5"),
        (">", "1.000"), ("==", "$1.000"), ("==", "1.000.000"), ("==", "1 000"), ("!=", "€5"),
        (">", "$1,250"), ("==", "1,250"), (">", "100.000000000000000001"),
    ]:  # fmt: skip
        with pytest.raises(Invalid) as refusal:
            value_of(op, typed)
        assert list(refusal.value.fields) == ["value_0"], typed


def test_every_error_of_a_policy_is_marked_at_once_and_the_edit_is_guarded(admin, boss):
    form = FormFiller(boss, f"policies/agents/{make(admin, 'lead')}")
    assert "Settings YAML Versions Policy" in form.text
    assert "data-pending" not in form.page
    form = form.press("add").press("add-condition", tool="refund")
    form = form.press(
        "save", 422, arg_0="cents", op_0=">", value_0="1.000", max_depth="21", max_tokens="x", max_cost_usd="y"
    )
    assert form.marked == ["value_0", "max_depth", "max_tokens", "max_cost_usd"]
    assert "Write 1000, or 1.0000 for the fraction" in form.text
    assert "data-guarded data-pending" in form.page


def test_a_tenant_without_agents_has_a_place_for_each_live_fragment(viewer):
    for path, id in (("policies/graph", "launch-picture"), ("policies/tools", "tool-grid")):
        assert "No agents yet" in viewer.sees(path).partition(f'id="{id}"')[2]
