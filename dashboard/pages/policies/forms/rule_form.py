"""Converts one rule to the fields of its form, and back."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors
from handrail_server.dashboard.pages.policies.forms.condition_values import format_value, read_value
from handrail_server.policies.descriptions import format_duration
from handrail_server.policies.evaluation_cost import require_within_cost_limits
from handrail_server.policies.schema import Rule
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse

MAX_CONDITIONS = 50
_CONDITION_PARTS = ("arg", "op", "value")
_RULE_FIELDS = ("tool", "except", "verdict", "after_calls", "approvers", "expires_after", "valid_for", "when_lost")

Fields = Mapping[str, str]
TypedCondition = tuple[str, ...]
"""The text of a condition's three fields: argument, operator and value."""


def fields_of(rule: Rule) -> dict[str, str]:
    return {
        "tool": rule.tool,
        "except": ", ".join(rule.except_),
        "verdict": rule.verdict,
        "after_calls": str(rule.after_calls or ""),
        "approvers": ", ".join(rule.approvers),
        "expires_after": format_duration(rule.expires_after) if rule.expires_after else "",
        "valid_for": format_duration(rule.valid_for) if rule.valid_for else "",
        "when_lost": rule.when_lost or "",
    } | _condition_fields([(each.arg, each.op, format_value(each.op, each.value)) for each in rule.when])


def conditions_in(fields: Fields) -> list[TypedCondition]:
    present = [index for index in range(MAX_CONDITIONS) if f"op_{index}" in fields]
    return [tuple(fields.get(f"{part}_{index}", "") for part in _CONDITION_PARTS) for index in present]


def with_conditions(fields: Fields, conditions: list[TypedCondition]) -> dict[str, str]:
    others = {name: text for name, text in fields.items() if name.rpartition("_")[0] not in _CONDITION_PARTS}
    return others | _condition_fields(conditions)


def without_rule(fields: Fields) -> dict[str, str]:
    return {name: text for name, text in with_conditions(fields, []).items() if name not in _RULE_FIELDS}


def read_rule(fields: Fields) -> Rule:
    """Raises `Invalid` with errors by form field. A condition that was left blank is ignored."""
    errors = FieldErrors()

    def read(reader: Callable[[str, str], Any], name: str) -> Any:
        return errors.read(reader, name, fields.get(name, ""))

    typed = {index: each for index, each in enumerate(conditions_in(fields)) if each[0].strip() or each[2].strip()}
    data = {
        "tool": fields.get("tool", "").strip(),
        "except": _words(fields.get("except", "")),
        "verdict": fields.get("verdict", ""),
        "when": [
            {"arg": arg.strip(), "op": op, "value": errors.read(read_value, f"value_{index}", op, value)}
            for index, (arg, op, value) in typed.items()
        ],
        "after_calls": read(parsing.whole_number, "after_calls"),
        "approvers": _words(fields.get("approvers", "")),
        "expires_after": read(parsing.seconds, "expires_after"),
        "valid_for": read(parsing.seconds, "valid_for"),
        "when_lost": fields.get("when_lost") or None,
    }
    try:
        rule = parse(Rule, data)
        require_within_cost_limits([rule], settings.LIMITS)
    except Invalid as error:
        by_field = (
            _field_error(key.removeprefix("rules.0."), texts, list(typed)) for key, texts in error.fields.items()
        )
        raise Invalid(dict(by_field) | errors.fields) from None
    errors.raise_if_any()
    return rule


def _field_error(key: str, texts: list[str], positions: list[int]) -> tuple[str, list[str]]:
    """Maps one of the schema's errors to a form field. `positions` says where each condition is in the form."""
    match key.split("."):
        case ["when", index, "arg"]:
            return f"arg_{positions[int(index)]}", ["must be a name, or a path like `customer.country`"]
        case ["when", index, *part]:
            return f"{part[0] if part else 'value'}_{positions[int(index)]}", texts
        case ["body"]:  # An error about a key that can have no effect begins with the name of that key.
            name, _, rest = texts[0].partition(" ")
            return name, [f"This {rest}."]
    return key.partition(".")[0], texts


def _condition_fields(conditions: list[TypedCondition]) -> dict[str, str]:
    return {
        f"{part}_{index}": text
        for index, each in enumerate(conditions)
        for part, text in zip(_CONDITION_PARTS, each, strict=True)
    }


def _words(typed: str) -> list[str]:
    return re.findall(r"[^\s,;]+", typed)
