"""Policies in words. They are read as JSON, which is how the audit log and workers hand them over."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from handrail.wire import to_json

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
}


class Change(NamedTuple):
    """An empty `before` is something added, and an empty `after` something taken away."""

    label: str
    before: str
    after: str


def format_duration(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in TIME_UNITS.items() if seconds % size == 0)


def describe_calls(rule: Mapping[str, Any]) -> str:
    """Which calls a rule matches."""
    words = [rule["tool"]]
    if rule.get("except"):
        words.append(f"except {', '.join(rule['except'])}")
    if rule.get("when"):
        tests = (f"{each['arg']} {each['op']} {to_json(each['value'])}" for each in rule["when"])
        words.append(f"when {' and '.join(tests)}")
    if count := rule.get("after_calls"):
        words.append(f"after {count:,} call{'s' * (count != 1)}")
    return " ".join(words)


def describe_options(rule: Mapping[str, Any]) -> list[str]:
    terms = [f"approved by {' or '.join(rule['approvers'])}"] if rule.get("approvers") else []
    for key, words in (("expires_after", "expires after"), ("valid_for", "valid for")):
        if rule.get(key):
            terms.append(f"{words} {format_duration(rule[key])}")
    return [*terms, f"{rule['when_lost']} when lost"] if rule.get("when_lost") else terms


def describe_rule(rule: Mapping[str, Any]) -> str:
    return "; ".join([f"{rule['verdict']} {describe_calls(rule)}", *describe_options(rule)])


def changes_between(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[Change]:
    """The order of rules means nothing, so neither does a change of it."""
    old, new = (Counter(map(describe_rule, policy.get("rules", ()))) for policy in (was, now))
    changes = [Change("Rule", words, "") for words in (old - new).elements()]
    changes += [Change("Rule", "", words) for words in (new - old).elements()]
    before, after = dict(_settings(was)), dict(_settings(now))
    listed, lists = before.pop("allowed_agents", []), after.pop("allowed_agents", [])
    for key in before | after:
        if before.get(key) != after.get(key):
            changes.append(Change(LABELS.get(key, key), _in_words(before.get(key)), _in_words(after.get(key))))
    gone, come = (", ".join(sorted(set(a) - set(b))) for a, b in ((listed, lists), (lists, listed)))
    return [*changes, Change(LABELS["allowed_agents"], gone, come)] if gone or come else changes


def _settings(policy: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "otherwise", policy.get("otherwise")
    yield from policy.get("subagents", {}).items()
    yield from policy.get("limits", {}).items()


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
