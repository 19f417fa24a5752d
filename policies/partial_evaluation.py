"""Predicts the verdict on a tool's calls when only some of their arguments are known, or none."""

from collections.abc import Mapping
from typing import Any, Literal

from handrail.wire import Tool
from handrail_server.policies.evaluation import STRICTNESS, conditions_hold, evaluate_matching
from handrail_server.policies.schema import Rule, Verdict
from handrail_server.policies.stack import PolicyStack

PartialVerdict = Verdict | Literal["depends"]


def evaluate_partially(policy_stack: PolicyStack, tool: Tool, known: Mapping[str, Any] | None = None) -> PartialVerdict:
    """Returns `depends` if the unknown arguments, or what happened before the call, could change the verdict."""
    certain: list[Rule] = []
    possible: list[Rule] = []
    most_lenient: list[Rule] = []  # In each layer, the possible rule that could take the place of a stricter default.
    for layer in (*policy_stack.own, *policy_stack.inherited):
        outcomes = [(rule, _will_match(rule, tool, dict(known or {}))) for rule in layer.policy.rules]
        certain += [rule for rule, will_match in outcomes if will_match]
        undecided = sorted((rule for rule, will_match in outcomes if will_match is None), key=_strictness)
        possible += undecided
        if undecided and _strictness(undecided[0]) <= STRICTNESS[layer.policy.otherwise]:
            most_lenient.append(undecided[0])

    def verdict_with(rules: list[Rule]) -> Verdict:
        matching = {id(rule) for rule in (*certain, *rules)}
        return evaluate_matching(policy_stack, tool, lambda rule: id(rule) in matching).verdict

    # If the verdict is the same with no possible rule, the most lenient and the strictest, it is always the same.
    cases = [[], most_lenient, [max(possible, key=_strictness)]] if possible else [[]]
    verdicts = {verdict_with(rules) for rules in cases}
    return verdicts.pop() if len(verdicts) == 1 else "depends"


def _will_match(rule: Rule, tool: Tool, known: dict[str, Any]) -> bool | None:
    """None if that depends on what is not known."""
    if not rule.covers(tool):
        return False
    decidable = [condition for condition in rule.when if condition.arg.partition(".")[0] in known]
    if not conditions_hold(rule.model_copy(update={"when": decidable}), known):
        return False
    return None if rule.depends_on_history or len(decidable) < len(rule.when) else True


def _strictness(rule: Rule) -> int:
    return STRICTNESS[rule.verdict]
