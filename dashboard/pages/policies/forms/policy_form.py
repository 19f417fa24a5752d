"""Converts a policy to the fields of its form, and back.

Only one rule at a time is open for editing and has fields. The closed rules travel as JSON in one hidden field, so a
policy of any size stays under the limit on the number of fields.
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

_MAX_RULES = 500
_COUNT_LIMITS = ("max_requests", "max_tool_calls", "max_tokens")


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
        raise Invalid.field("rules", "The form's data is damaged. Reload the page.") from None


def open_rule_index(fields: Fields) -> int | None:
    """The position of the open rule, or None if all are closed."""
    return min(number_or_zero(fields["open"]), len(closed_rules(fields))) if fields.get("open") else None


def after_button(fields: Fields, button: str) -> dict[str, str]:
    """The form's fields after a button such as `add`, `edit:2` or `remove-condition:0` was pressed.

    A button that leaves the open rule closes it first, and raises `Invalid` if that rule has an error.
    """
    verb, _, number = button.partition(":")
    index, conditions = number_or_zero(number), rule_form.conditions_in(fields)
    if verb == "add-condition":
        return rule_form.with_conditions(fields, [*conditions, ("", "==", "")][: rule_form.MAX_CONDITIONS])
    if verb == "remove-condition":
        return rule_form.with_conditions(fields, conditions[:index] + conditions[index + 1 :])
    rules, opened = closed_rules(fields), open_rule_index(fields)
    if verb == "remove" and opened is not None and index != opened:
        del rules[(place := index - (index > opened)) : place + 1]
        return {**fields, "rules": _as_json(rules), "open": str(opened - (index < opened))}
    if verb == "remove" and opened is None:
        del rules[index : index + 1]
    elif verb != "remove" and opened is not None:
        rules.insert(opened, rule_form.read_rule(fields))
    opening: dict[str, str] = {"open": ""}
    if verb == "add":
        if len(rules) >= _MAX_RULES:
            raise Invalid.field(
                "rules", f"A policy holds {_MAX_RULES} rules at most. One pattern can match many tools."
            )
        opening = {"open": str(len(rules)), "verdict": "ask"}
    elif verb == "edit" and index < len(rules):
        opening = {"open": str(index), **rule_form.fields_of(rules.pop(index))}
    return rule_form.without_rule(fields) | opening | {"rules": _as_json(rules)}


def read_policy(fields: Fields, names: Mapping[int, str]) -> dict[str, Any]:
    """The policy, without any rule that is still open. `names` maps the tenant's agent ids to their names."""
    mode, errors = fields.get("mode"), FieldErrors()
    if (depth := errors.read(parsing.whole_number, "max_depth", fields.get("max_depth", ""))) is None:
        errors.add("max_depth", "must be a number from 0 to 20")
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
            **{key: errors.read(parsing.whole_number, key, fields.get(key, "")) for key in _COUNT_LIMITS},
            "max_cost_usd": errors.read(parsing.usd, "max_cost_usd", fields.get("max_cost_usd", "")),
            "on_limit": fields.get("on_limit"),
        },
    }
    errors.read(parse, WrittenPolicy, data)
    errors.raise_if_any()
    return data


def _as_json(rules: list[Rule]) -> str:
    return to_json([rule.model_dump(mode="json", exclude_defaults=True) for rule in rules])
