"""Describes rules, and changes to a policy, in words.

These functions take a policy as JSON data, because that is how the audit log and workers provide it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from handrail.wire import to_json
from handrail_server.policies.schema import UserBudget
from handrail_server.policies.totals import plain

TIME_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
LABELS = {
    "otherwise": "When no rule matches",
    "mode": "May launch",
    "allowed_agents": "Allowlist",
    "allow_list_agents": "May list agents",
    "max_depth": "Deepest nesting",
    "child_humans": "When a sub-agent needs a person",
    "max_requests": "Model calls",
    "max_tool_calls": "Tool calls",
    "max_tokens": "Tokens",
    "max_cost_usd": "Cost in US dollars",
    "on_limit": "At a limit",
    "user_budget": "Budget of each end user",
}


class Change(NamedTuple):
    """One difference between two policies. `before` is empty for an addition, and `after` for a removal."""

    label: str
    before: str
    after: str


def format_duration(seconds: int) -> str:
    """In the largest unit that gives a whole number, such as `90m` or `2d`."""
    return next(f"{seconds // size}{unit}" for unit, size in TIME_UNITS.items() if seconds % size == 0)


def describe_calls(rule: Mapping[str, Any]) -> str:
    """Says which calls a rule matches."""
    words = [rule["tool"]]
    if rule.get("except"):
        words.append(f"except {', '.join(rule['except'])}")
    if rule.get("when"):
        tests = (f"{each['arg']} {each['op']} {to_json(each['value'])}" for each in rule["when"])
        words.append(f"when {' and '.join(tests)}")
    if count := rule.get("after_calls"):
        words.append(f"after {count:,} call{'s' * (count != 1)}")
    if rule.get("after"):
        words.append(f"after text from {' or '.join(rule['after'])}")
    if total := rule.get("total"):
        words.append(f"if {describe_total(total)} would pass {plain(Decimal(str(total['over'])))}")
    return " ".join(words)


def describe_total(total: Mapping[str, Any]) -> str:
    """Says what a total adds up, such as `the total of amount per vendor_id within 1d`."""
    words = [f"the total of {total['of']}" if total.get("of") else "the number of calls"]
    if total.get("per"):
        words.append(f"per {' and '.join(total['per'])}")
    return " ".join([*words, f"within {format_duration(total['within'])}"])


def describe_options(rule: Mapping[str, Any]) -> list[str]:
    """Says who approves and what they read, the time limits of an approval, and what happens to a lost call."""
    who, count = " or ".join(rule.get("approvers", ())), rule.get("approvals", 1)
    if count > 1:
        who = f"{count} people among {who}" if who else f"{count} people"
    options = [f"approved by {who}"] if who else []
    if rule.get("exclude_requester"):
        options.append("the requester can't approve")
    if rule.get("describe"):
        options.append(f"shown as {to_json(rule['describe'])}")
    for key, words in (("expires_after", "expires after"), ("valid_for", "valid for")):
        if rule.get(key):
            options.append(f"{words} {format_duration(rule[key])}")
    return [*options, f"{rule['when_lost']} when lost"] if rule.get("when_lost") else options


def describe_rule(rule: Mapping[str, Any]) -> str:
    return "; ".join([f"{rule['verdict']} {describe_calls(rule)}", *describe_options(rule)])


def changes_between(old_policy: Mapping[str, Any], new_policy: Mapping[str, Any]) -> list[Change]:
    """The order of rules has no effect, so a new order is not reported as a change."""
    old, new = (Counter(map(describe_rule, policy.get("rules", ()))) for policy in (old_policy, new_policy))
    changes = [Change("Rule", words, "") for words in (old - new).elements()]
    changes += [Change("Rule", "", words) for words in (new - old).elements()]
    before, after = dict(_settings(old_policy)), dict(_settings(new_policy))
    old_allowlist, new_allowlist = before.pop("allowed_agents", []), after.pop("allowed_agents", [])
    for key in before | after:
        old_value, new_value = before.get(key), after.get(key)
        if old_value != new_value:
            changes.append(Change(LABELS.get(key, key), _describe_value(old_value), _describe_value(new_value)))
    removed = ", ".join(sorted(set(old_allowlist) - set(new_allowlist)))
    added = ", ".join(sorted(set(new_allowlist) - set(old_allowlist)))
    return [*changes, Change(LABELS["allowed_agents"], removed, added)] if removed or added else changes


def _settings(policy: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "otherwise", policy.get("otherwise")
    yield from policy.get("subagents", {}).items()
    yield from policy.get("limits", {}).items()
    if (budget := policy.get("user_budget", {})).get("max_usd") is not None:
        yield "user_budget", f"${budget['max_usd']} within {format_duration(budget.get('within', UserBudget().within))}"


def _describe_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
