"""One rule as the fields of a form, and back."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings

from dashboard.views import numbers
from handrail.text import deeper_than, read_json
from handrail.wire import to_json
from policies.schema import Rule
from policies.wording import TIME_UNITS, span
from tenants.refusals import Invalid
from tenants.strict import parse

MOST_CONDITIONS = 50
_CONDITION = ("arg", "op", "value")
_PLAIN = ("tool", "except", "verdict", "after_calls", "approvers", "expires_after", "valid_for", "when_lost")
_SPAN = re.compile(r"(.*?\d)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)?", re.IGNORECASE)
_WITH_COMMA = re.compile(r"-?\d[\d.]{0,40},[\d.,]{1,40}", re.ASCII)

Fields = Mapping[str, str]
TypedCondition = tuple[str, ...]


def fields_of(rule: Rule) -> dict[str, str]:
    return {
        "tool": rule.tool,
        "except": ", ".join(rule.except_),
        "verdict": rule.verdict,
        "after_calls": str(rule.after_calls or ""),
        "approvers": ", ".join(rule.approvers),
        "expires_after": span(rule.expires_after) if rule.expires_after else "",
        "valid_for": span(rule.valid_for) if rule.valid_for else "",
        "when_lost": rule.when_lost or "",
    } | _condition_fields([(each.arg, each.op, _as_typed(each.op, each.value)) for each in rule.when])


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
    faults: dict[str, list[str]] = {}

    def read(reader: Callable[[str, str], Any], name: str) -> Any:
        try:
            return reader(name, fields.get(name, ""))
        except Invalid as invalid:
            faults.update(invalid.fields)
            return None

    typed = {at: each for at, each in enumerate(conditions_in(fields)) if each[0].strip() or each[2].strip()}
    data = {
        "tool": fields.get("tool", "").strip(),
        "except": _words(fields.get("except", "")),
        "verdict": fields.get("verdict", ""),
        "when": [{"arg": arg.strip(), "op": op, "value": _as_value(op, value)} for arg, op, value in typed.values()],
        "after_calls": read(numbers.whole_number, "after_calls"),
        "approvers": _words(fields.get("approvers", "")),
        "expires_after": read(_seconds, "expires_after"),
        "valid_for": read(_seconds, "valid_for"),
        "when_lost": fields.get("when_lost") or None,
    }
    try:
        rule = parse(Rule, data)
    except Invalid as invalid:
        blamed = (_blame(key, texts, list(typed)) for key, texts in invalid.fields.items())
        raise Invalid(dict(blamed) | faults) from None
    if faults:
        raise Invalid(faults)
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


def _seconds(field: str, typed: str) -> int | None:
    if not typed.strip():
        return None
    found = _SPAN.fullmatch(typed.strip()[:80])
    if not found or re.search(r"[^\W\d_]", found[1]):
        raise Invalid.field(field, "must be a length of time, such as 90s, 30m, 12h or 7d")
    seconds = (numbers.decimal_number(field, found[1]) or 0) * TIME_UNITS[(found[2] or "s")[0].lower()]
    if seconds != int(seconds):
        raise Invalid.field(field, "must be a whole number of seconds")
    return int(seconds)


def _as_value(op: str, typed: str) -> Any:
    """JSON if it is that, and otherwise the number, the list or the text that it looks like."""
    text = typed.strip()
    try:
        value = read_json(text)
    except ValueError:
        pass
    else:
        fits = isinstance(value, {"matches": str, "in": list}.get(op, object))
        if fits and not deeper_than(value, settings.LIMITS.json_depth):
            return value
    if op == "in":
        return [_as_value("==", part) for part in text.split(",") if part.strip()]
    if op == "matches":
        return typed
    return _as_number(text) if op[:1] in ("<", ">") or _WITH_COMMA.fullmatch(text) else text


def _as_number(text: str) -> int | float | str:
    try:
        amount = numbers.usd("value", text)
    except Invalid:
        return text
    return text if amount is None else float(amount) if "." in amount else int(amount)


def _as_typed(op: str, value: Any) -> str:
    """Bare, where that reads back as the same value."""
    listed = op == "in" and all(isinstance(each, str) for each in value)
    bare = ", ".join(value) if listed else value
    if isinstance(bare, str) and bare and bare.isprintable() and _as_value(op, bare) == value:
        return bare
    return to_json(value)
