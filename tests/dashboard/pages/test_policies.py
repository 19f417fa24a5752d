"""The policy editor, the graph and Explain."""

import html
import json
import re

import pytest
from django.http import QueryDict

from handrail_server.agents import actions
from handrail_server.agents.policies import tenant_policy
from handrail_server.dashboard.pages.policies.forms.rule_form import RuleForm
from handrail_server.policies.schema import Rule
from tests.dashboard.pages.policy_pages import condition, make, only, policy_of, press
from tests.support.worker import call, tool

REFUND = tool("refund", input_schema={"type": "object", "properties": {"amount": {"type": "number"}}})
ORDER = tool(
    "order",
    input_schema={
        "type": "object",
        "properties": {
            "count": {"type": "integer", "exclusiveMinimum": 4},
            "currency": {"enum": ["EUR", "USD"]},
            "to": {"$ref": "#/$defs/Address"},
            "note": {"anyOf": [{"type": "null"}, {"type": "string"}], "default": None},
        },
        "$defs": {"Address": {"properties": {"zip": {"type": "string"}, "next": {"$ref": "#/$defs/Address"}}}},
    },
)


def test_a_rule_is_written_previewed_and_saved_without_script(api, model, connect, agent, boss):
    shop = connect(tools=[REFUND])
    run_id = api.send(agent)
    model.calls(call("refund", amount=5000), call("refund", amount=5))
    shop.tool_task()

    form = press(press(boss.opens(f"policies/agents/{agent}", "policy"), "add"), "add-condition", tool="refund")
    form = press(form, "add-condition", **condition(0, arg="wrong"))
    form = press(form, "remove-condition:0", **condition(1, arg="amuont", op=">", value="x"))
    form = press(form, "preview", 422, expires_after="soon")
    assert (form.invalid, form.values["when-0-arg"]) == (["when-0-value", "expires_after"], "amuont")
    form = press(form, "close:0", expires_after="1.5 hours", approvers="admin", **condition(0, value="$1000"))
    assert "argument amuont , so the condition always holds. Did you mean 'amount'?" in form.text

    limits = {"max_cost_usd": "$0,50", "max_tokens": "1,000"}
    form = press(press(form, "edit:0"), "preview", **condition(0, arg="amount"), **limits)
    assert "1 of 2 recent calls would change" in form.text
    assert f'/runs/{run_id}"' in form.page
    assert api.get(f"/agents/{agent}")["policy"]["rules"] == []

    assert press(form, "save", 422, max_depth="21").invalid == ["max_depth"]
    form.is_accepted(do="save")
    saved = api.get(f"/agents/{agent}")["policy"]
    assert saved["rules"][0]["when"] == [{"arg": "amount", "op": ">", "value": 1000}]
    assert (saved["rules"][0]["expires_after"], saved["rules"][0]["approvers"]) == (5400, ["admin"])
    assert (saved["limits"]["max_cost_usd"], saved["limits"]["max_tokens"]) == ("0.5", 1000)


def test_a_long_policy_fits_the_form_and_rules_can_go_while_another_is_open(admin, boss):
    tenant_policy.update_tenant_policy(admin, {"rules": [{"tool": f"t{n}", "verdict": "deny"} for n in range(130)]})
    form = press(press(boss.opens("policies/tenant", "policy"), "edit:2"), "remove:0", tool="edited")
    press(form, "remove:2").is_accepted(do="save")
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
def test_opening_a_rule_and_closing_it_changes_no_value(admin, boss, op, values):
    when = [{"arg": "a", "op": op, "value": value} for value in values]
    rule = Rule.model_validate({"tool": "t", "except": ["a", "b*"], "verdict": "ask", "valid_for": 90, "when": when})
    id = make(admin, "lead", rules=[rule.model_dump(mode="json")])
    form = press(boss.opens(f"policies/agents/{id}", "policy"), "edit:0")
    assert "Not saved yet" not in form.text
    form = press(form, "close:0")
    assert "data-pending" not in form.page
    form.is_accepted(do="save")
    assert policy_of(admin, id).rules[0].model_dump_json() == rule.model_dump_json()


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
    form = operator.opens(path, "policy")
    assert re.search("Sent by a worker .* Deny wait May launch disabled .* That takes the admin role", form.text)
    assert not form.buttons
    for address in (path, "policies/tenant", "policies"):
        operator.is_refused(address, 403, do="preview")
    foreign = make(outsider, "foreign")
    boss.sees(f"policies/agents/{foreign}", 404)
    boss.is_refused(f"policies/agents/{foreign}", 404, do="save")
    boss.submits("policies", do="save", rows=foreign, **{f"agent{foreign}-mode": "disabled"})
    assert policy_of(outsider, foreign).subagents.mode == "open"


def typed_rule(op, typed):
    posted = QueryDict(mutable=True)
    posted.update({"tool": "t", "verdict": "ask", "when-TOTAL_FORMS": "1", "when-INITIAL_FORMS": "0"})
    posted.update(condition(0, arg="cents", op=op, value=typed))
    return RuleForm(posted)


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
        assert repr(typed_rule(op, typed).read().when[0].value) == repr(value), typed
    for op, typed in [
        ("in", "1,000, 2,000"), ("in", "100,200"), ("in", "0,5"), ("in", "[1,000]"), ("in", "1.000, 5"),
        (">", "1.000"), ("==", "$1.000"), ("==", "1.000.000"), ("==", "1 000"), ("!=", "€5"),
        (">", "$1,250"), ("==", "1,250"), (">", "100.000000000000000001"),
    ]:  # fmt: skip
        form = typed_rule(op, typed)
        assert (form.read(), list(form.conditions[0].errors)) == (None, ["value"]), typed


def test_every_error_of_a_policy_is_marked_at_once_and_the_edit_is_guarded(admin, boss):
    form = boss.opens(f"policies/agents/{make(admin, 'lead')}", "policy")
    assert "Settings YAML Versions Policy" in form.text
    assert "data-pending" not in form.page
    form = press(press(form, "add"), "add-condition", tool="refund")
    assert re.search("<form [^>]*data-guarded data-pending", form.page)
    wrong = condition(0, arg="cents", op=">", value="1.000") | {"max_tokens": "x", "max_cost_usd": "y"}
    form = press(form, "save", 422, max_depth="21", except_="a b", **wrong)
    assert form.invalid == ["except_", "when-0-value", "max_depth", "max_tokens", "max_cost_usd"]
    assert "Write 1000, or 1.0000 for the fraction" in form.text


def test_a_rule_s_pickers_offer_tools_their_arguments_and_those_who_can_approve(connect, boss, operator, viewer):
    connect(tools=[REFUND, ORDER])
    form = press(press(boss.opens("policies/tenant", "policy"), "add"), "add-condition", tool="or*")
    assert {"@side_effect", "refund", "launch_agent"} <= set(choices(form.page, "tool-names"))
    assert choices(form.page, "argument-names") == ["count", "currency", "to", "note", "to.zip", "to.next"] + [
        f"to{'.next' * depth}.{key}" for depth in (1, 2) for key in ("zip", "next")
    ]
    approvers = set(choices(form.page, "field-approvers-choices"))
    assert {"admin", operator.email} <= approvers
    assert viewer.email not in approvers
    assert choices(viewer.sees("policies/explain?tool=refund", HX_Request="true"), "argument-names") == ["amount"]


def test_explain_s_example_fits_the_chosen_tool(api, connect, viewer):
    odd = {"type": "object", "properties": {"self": {"$ref": "#"}, "any": True, "rate": {"type": ["number", "null"]}}}
    connect(tools=[REFUND, ORDER, tool("odd", input_schema=odd)])
    api.agent("lead")

    def example(name):
        page = viewer.sees(f"policies/explain?agent=lead&tool={name}")
        assert "These arguments are invalid" not in page
        return json.loads(html.unescape(re.search('<textarea name="arguments".*?>(.*?)</textarea>', page, re.S)[1]))

    assert "amount must be a number." in viewer.reads(
        'policies/explain?agent=lead&tool=refund&arguments={"amount":"x"}'
    )
    assert example("refund") == {"amount": 1}
    assert {"count": 5, "currency": "EUR", "note": "text"}.items() <= example("order").items()
    assert example("odd")["rate"] == 1
    assert example("launch_agent") == {"agent_name": "lead", "message": "text"}


def test_an_allowlist_that_the_agent_cannot_use_is_saved_with_a_warning(api, admin, boss):
    said = "lead can't launch the agents on its allowlist, because launch_agent is not among its tools."
    lead, other = api.agent("lead", tools=["wait"]), api.agent("Smith, Jones")
    assert said not in boss.reads("policies")
    path = f"policies/agents/{lead}"
    boss.opens(path, "policy").is_accepted(do="save", mode="allowlist", allowed_agents='"Smith, Jones"')
    assert policy_of(admin, lead).subagents.allowed_agents == ["Smith, Jones"]
    assert said in html.unescape(boss.sees(path))
    assert said in boss.reads(path)

    boss.opens("policies", "launch-matrix").is_accepted(do="save", **{f"agent{lead}-ticks": [lead, other]})
    assert said in html.unescape(boss.sees("policies"))
    assert said in boss.reads("policies")
    api.put(f"/agents/{lead}", tools=["launch_*"])
    assert "can't launch" not in boss.reads(path) + boss.reads("policies")


def test_a_removed_agent_s_policy_can_only_be_read(admin, boss):
    path = f"policies/agents/{(id := make(admin, 'lead', rules=[{'tool': 'wait', 'verdict': 'deny'}]))}"
    actions.remove_agent(admin, id)
    form = boss.opens(path, "policy")
    assert re.search("Deny wait .* This agent was removed", form.text)
    assert (form.buttons, "otherwise" in form.values) == (set(), False)
    assert not re.search("Explain a call|YAML", form.text)


def choices(page, id):
    return re.findall('<option value="(.*?)"', re.search(f'<datalist id="{id}">.*?</datalist>', page, re.S)[0])


def test_a_tenant_without_agents_has_a_place_for_each_live_fragment(viewer):
    for path, id in (("policies/graph", "launch-picture"), ("policies/tools", "tool-grid")):
        assert "No agents yet" in viewer.sees(path).partition(f'id="{id}"')[2]
