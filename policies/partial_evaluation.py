"""What policy will say to calls whose arguments are not all known yet."""

from collections.abc import Mapping
from typing import Any, Literal

from handrail.wire import Tool
from handrail_server.policies.evaluation import STRICTNESS, evaluate_matching, rule_matches
from handrail_server.policies.schema import Rule, Verdict
from handrail_server.policies.stack import PolicyStack

PartialVerdict = Verdict | Literal["depends"]


def evaluate_partially(policy_stack: PolicyStack, tool: Tool, known: Mapping[str, Any] | None = None) -> PartialVerdict:
    """`depends` if other arguments, or the number of earlier calls, could change the verdict."""
    certain: list[Rule] = []
    loosening: list[Rule] = []
    possible: list[Rule] = []
    for layer in (*policy_stack.own, *policy_stack.inherited):
        outlook = [(rule, _will_match(rule, tool, dict(known or {}))) for rule in layer.policy.rules]
        certain += [rule for rule, will in outlook if will]
        maybe = sorted((rule for rule, will in outlook if will is None), key=_strictness)
        loosening += [rule for rule in maybe[:1] if _strictness(rule) <= STRICTNESS[layer.policy.otherwise]]
        possible += maybe

    def verdict_with(rules: list[Rule]) -> Verdict:
        matching = {id(rule) for rule in (*certain, *rules)}
        return evaluate_matching(policy_stack, tool, lambda rule: id(rule) in matching).verdict

    cases = [[], loosening, [max(possible, key=_strictness)]] if possible else [[]]
    verdicts = {verdict_with(rules) for rules in cases}
    return verdicts.pop() if len(verdicts) == 1 else "depends"


def _will_match(rule: Rule, tool: Tool, known: dict[str, Any]) -> bool | None:
    if not rule.names(tool):
        return False
    settled = [condition for condition in rule.when if condition.arg.partition(".")[0] in known]
    if not rule_matches(rule.model_copy(update={"when": settled, "after_calls": None}), tool, known):
        return False
    return None if rule.after_calls or len(settled) < len(rule.when) else True


def _strictness(rule: Rule) -> int:
    return STRICTNESS[rule.verdict]
