"""A whole policy as the fields of a form, and back.

One rule at a time is open and has fields. The others travel together as JSON, so that a policy of any size fits a form.
"""

from collections.abc import Mapping
from typing import Any

from handrail.text import read_json
from handrail.wire import to_json
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors
from handrail_server.dashboard.pages.base.visit import number_or_zero
from handrail_server.dashboard.pages.policies.forms import rule_form
from handrail_server.dashboard.pages.policies.forms.rule_form import Fields
from handrail_server.policies.schema import Policy, Rule, WrittenPolicy
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse

_MOST_RULES = 500
_COUNTS = ("max_requests", "max_tool_calls", "max_tokens")


def fields_of(policy: Policy) -> dict[str, str]:
    subagents, limits = policy.subagents, policy.limits.model_dump(mode="json")
    return {
        "rules": _as_json(policy.rules),
        "otherwise": policy.otherwise,
        "mode": subagents.mode,
        "allow_list_agents": "on" * subagents.allow_list_agents,
        "max_depth": str(subagents.max_depth),
        "child_humans": subagents.child_humans,
        **{f"allowed_{id}": "on" for id in subagents.allowed_agents},
        **{key: "" if value is None else str(value) for key, value in limits.items()},
    }


def closed_rules(fields: Fields) -> list[Rule]:
    try:
        return parse(WrittenPolicy, {"rules": read_json(fields.get("rules", ""))}).rules
    except ValueError:
        raise Invalid.field("rules", "The form came back damaged. Reload the page.") from None


def open_at(fields: Fields) -> int | None:
    return min(number_or_zero(fields["open"]), len(closed_rules(fields))) if fields.get("open") else None


def after_step(fields: Fields, step: str) -> dict[str, str]:
    """The form after one of its buttons. Any step that leaves the open rule closes it, which a faulty one refuses."""
    verb, _, number = step.partition(":")
    at, conditions = number_or_zero(number), rule_form.conditions_in(fields)
    if verb == "add-condition":
        return rule_form.with_conditions(fields, [*conditions, ("", "==", "")][: rule_form.MOST_CONDITIONS])
    if verb == "remove-condition":
        return rule_form.with_conditions(fields, conditions[:at] + conditions[at + 1 :])
    rules, opened = closed_rules(fields), open_at(fields)
    if verb == "remove" and opened is not None and at != opened:
        del rules[(place := at - (at > opened)) : place + 1]
        return {**fields, "rules": _as_json(rules), "open": str(opened - (at < opened))}
    if verb == "remove" and opened is None:
        del rules[at : at + 1]
    elif verb != "remove" and opened is not None:
        rules.insert(opened, rule_form.read_rule(fields))
    opening: dict[str, str] = {"open": ""}
    if verb == "add":
        if len(rules) >= _MOST_RULES:
            raise Invalid.field("rules", f"A policy holds {_MOST_RULES} rules at most. A pattern can stand for many.")
        opening = {"open": str(len(rules)), "verdict": "ask"}
    elif verb == "edit" and at < len(rules):
        opening = {"open": str(at), **rule_form.fields_of(rules.pop(at))}
    return rule_form.without_rule(fields) | opening | {"rules": _as_json(rules)}


def read_policy(fields: Fields, names: Mapping[int, str]) -> dict[str, Any]:
    """An open rule is left out. `names` are those of the tenant's agents."""
    mode, faults = fields.get("mode"), FieldErrors()
    if (depth := faults.read(parsing.whole_number, "max_depth", fields.get("max_depth", ""))) is None:
        faults.add("max_depth", "must be a number from 0 to 20")
    data = {
        "rules": [rule.model_dump(mode="json") for rule in closed_rules(fields)],
        "otherwise": fields.get("otherwise"),
        "subagents": {
            "mode": mode,
            "allowed_agents": [
                name for id, name in names.items() if mode == "allowlist" and fields.get(f"allowed_{id}")
            ],
            "allow_list_agents": bool(fields.get("allow_list_agents")),
            "max_depth": depth or 0,
            "child_humans": fields.get("child_humans"),
        },
        "limits": {
            **{key: faults.read(parsing.whole_number, key, fields.get(key, "")) for key in _COUNTS},
            "max_cost_usd": faults.read(parsing.usd, "max_cost_usd", fields.get("max_cost_usd", "")),
            "on_limit": fields.get("on_limit"),
        },
    }
    faults.read(parse, WrittenPolicy, data)
    faults.refuse()
    return data


def _as_json(rules: list[Rule]) -> str:
    return to_json([rule.model_dump(mode="json", exclude_defaults=True) for rule in rules])
