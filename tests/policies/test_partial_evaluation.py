"""The verdict on a tool's calls when their arguments are not all known."""

import pytest

from handrail.wire import Tool
from handrail_server.policies.lint import lint_rule
from handrail_server.policies.partial_evaluation import evaluate_partially
from handrail_server.policies.schema import Layer, Policy, Rule
from handrail_server.policies.stack import PolicyStack

FIELDS = {"amount": {"type": "number"}, "to": {"type": "object", "properties": {"iban": {"type": "string"}}}}
REFUND = Tool("refund", input_schema={"type": "object", "properties": FIELDS})


def rule(verdict, arg=None, value=1, **more):
    return {
        "tool": "refund",
        "verdict": verdict,
        "when": [{"arg": arg, "op": "==", "value": value}] * bool(arg),
        **more,
    }


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"rules": [rule("allow", "amount")]}], "allow"),
        ([{"rules": [rule("ask", after_calls=2)]}], "depends"),
        ([{"rules": [rule("ask"), rule("allow", "amount")]}], "ask"),
        ([{"rules": [rule("ask", "amount")]}, {"otherwise": "deny"}], "deny"),
        ([{"rules": [rule("ask", "amount")], "otherwise": "deny"}] * 2, "depends"),
        ([{"rules": [rule("deny", "amount")]}, {"rules": [rule("allow", "amount")], "otherwise": "deny"}], "depends"),
        ([{"rules": [rule("deny", "known", 1)]}], "deny"),
        ([{"rules": [rule("deny", "known", 2)]}], "allow"),
    ],
)
def test_a_verdict_depends_only_on_rules_that_could_change_it(layers, expected):
    policy_stack = PolicyStack(tuple(Layer("any", Policy.model_validate(layer)) for layer in layers))
    assert evaluate_partially(policy_stack, REFUND, {"known": 1}) == expected


def test_a_rule_that_looks_mistyped_is_doubted():
    def doubts(written, tool=REFUND):
        return " ".join(lint_rule(Rule.model_validate(written), [tool]))

    assert doubts(rule("ask", "to.iban", "DE")) == doubts(rule("ask", "anything"), Tool("refund")) == ""
    assert doubts(rule("ask", tool="refnud")).startswith("No known tool matches `refnud`. Did you mean 'refund'?")
    assert doubts(rule("ask", "to.ibam")).endswith("`to.ibam`, so the condition always holds. Did you mean 'iban'?")
    assert (
        doubts(rule("allow", "amount", "1"))
        == "`amount` is a number and the value is not, so the condition never holds."
    )
    assert "leave no known tool" in doubts(rule("deny", **{"except": ["*"]}))
