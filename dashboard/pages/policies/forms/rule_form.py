"""One rule as the fields of a form, and back."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors
from handrail_server.dashboard.pages.policies.forms.condition_values import as_typed, read_value
from handrail_server.policies.descriptions import format_duration
from handrail_server.policies.evaluation_cost import require_within_cost_limits
from handrail_server.policies.schema import Rule
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse

MOST_CONDITIONS = 50
_CONDITION = ("arg", "op", "value")
_PLAIN = ("tool", "except", "verdict", "after_calls", "approvers", "expires_after", "valid_for", "when_lost")

Fields = Mapping[str, str]
TypedCondition = tuple[str, ...]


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
    } | _condition_fields([(each.arg, each.op, as_typed(each.op, each.value)) for each in rule.when])


def conditions_in(fields: Fields) -> list[TypedCondition]:
    present = [at for at in range(MOST_CONDITIONS) if f"op_{at}" in fields]
    return [tuple(fields.get(f"{part}_{at}", "") for part in _CONDITION) for at in present]


def with_conditions(fields: Fields, conditions: list[TypedCondition]) -> dict[str, str]:
    others = {name: text for name, text in fields.items() if name.rpartition("_")[0] not in _CONDITION}
    return others | _condition_fields(conditions)


def without_rule(fields: Fields) -> dict[str, str]:
    return {name: text for name, text in with_conditions(fields, []).items() if name not in _PLAIN}


def read_rule(fields: Fields) -> Rule:
    """Faults are keyed by field. A condition that was left blank is none."""
    faults = FieldErrors()

    def read(reader: Callable[[str, str], Any], name: str) -> Any:
        return faults.read(reader, name, fields.get(name, ""))

    typed = {at: each for at, each in enumerate(conditions_in(fields)) if each[0].strip() or each[2].strip()}
    data = {
        "tool": fields.get("tool", "").strip(),
        "except": _words(fields.get("except", "")),
        "verdict": fields.get("verdict", ""),
        "when": [
            {"arg": arg.strip(), "op": op, "value": faults.read(read_value, f"value_{at}", op, value)}
            for at, (arg, op, value) in typed.items()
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
    except Invalid as invalid:
        blamed = (_blame(key.removeprefix("rules.0."), texts, list(typed)) for key, texts in invalid.fields.items())
        raise Invalid(dict(blamed) | faults.fields) from None
    faults.refuse()
    return rule


def _blame(key: str, texts: list[str], places: list[int]) -> tuple[str, list[str]]:
    match key.split("."):
        case ["when", at, "arg"]:
            return f"arg_{places[int(at)]}", ["must be a name, or a path like `customer.country`"]
        case ["when", at, *part]:
            return f"{part[0] if part else 'value'}_{places[int(at)]}", texts
        case ["body"]:  # The schema's word on a key that can have no effect begins with that key.
            name, _, rest = texts[0].partition(" ")
            return name, [f"This {rest}."]
    return key.partition(".")[0], texts


def _condition_fields(conditions: list[TypedCondition]) -> dict[str, str]:
    return {
        f"{part}_{at}": text for at, each in enumerate(conditions) for part, text in zip(_CONDITION, each, strict=True)
    }


def _words(typed: str) -> list[str]:
    return re.findall(r"[^\s,;]+", typed)
