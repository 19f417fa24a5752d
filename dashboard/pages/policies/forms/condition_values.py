"""Parses the value of a rule's condition as people type it. A value that could mean two things is refused."""

import json
import re
from contextlib import suppress
from typing import Any

from django.conf import settings

from handrail.text import clean_json, deeper_than, read_json
from handrail.wire import to_json
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.policies.conditions import ORDERINGS, is_exact_as_float, plain_number
from handrail_server.tenants.base.errors import Invalid

_MAX_NUMBER_CHARS = 80
_DOTTED_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2}(\.\d{3}|(\.\d{3})+\.000)\D*")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([\s_'\u2019]\d{3})+([.,]\d+)?")
_AMOUNT = re.compile(r"(?i)(-?\s*(US\$|USD|\$))?[-\u2212\d.,\s]+(USD|\$)?")
_OTHER_MONEY = re.compile(r"-?[€£¥]\s*-?\d[\d.,\s]*|-?\d[\d.,\s]*[€£¥]")
_OR_TEXT = "If it is text, put it in double quotes."


def read_value(field: str, op: str, typed: str) -> Any:
    """Reads the text as JSON if it is valid JSON, and otherwise as the number, list or string that it looks like.

    `01067`, `1.10` and `1e3` stay strings, as they do in an agent file, unless `op` is an ordering such as `<`.
    """
    text = typed.strip()
    if op not in ("in", "matches"):
        _refuse_ambiguous_number(field, text)
    with suppress(ValueError):
        value = read_json(text)
        fits = isinstance(value, {"matches": str, "in": list}.get(op, object))
        if fits and not deeper_than(value, settings.LIMITS.json_depth):
            if op in ORDERINGS:
                return _exact_float(field, text) if isinstance(value, float) else value
            return clean_json(json.loads(text, parse_float=_fraction_or_text))
    if op == "matches":
        return typed
    if op == "in":
        return _read_list(field, text)
    # Digits that aren't JSON, such as `007` or `555 0100`, are an identifier, unless `op` is an ordering.
    is_amount = op in ORDERINGS or (_AMOUNT.fullmatch(text) and re.search(r"(?i)[$,]|USD", text))
    if not is_amount or (amount := _amount(field, text)) is None:
        return text
    return _exact_float(field, amount) if "." in amount else int(amount)


def format_value(op: str, value: Any) -> str:
    """The text that `read_value` reads as this value. Quotes and brackets are left out where that is safe."""
    listed = op == "in" and all(isinstance(each, str) for each in value)
    bare = ", ".join(value) if listed else value
    with suppress(Invalid):
        if isinstance(bare, str) and bare and bare.isprintable() and read_value("value", op, bare) == value:
            return bare
    text = to_json(value)
    return f"{text}0" if isinstance(value, float) and _DOTTED_THOUSANDS.fullmatch(text) else text


def _fraction_or_text(word: str) -> float | str:
    """Accepts what `format_value` writes too: 1.125 as `1.1250`, and a very small number as `1e-7`."""
    is_own = re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}0", word) or to_json(float(word)) == word
    return float(word) if is_own or plain_number(word) is not None else word


def _exact_float(field: str, number: str) -> float:
    if not is_exact_as_float(number):
        raise Invalid.field(field, "This has too many digits for a condition. Use at most 15.")
    return float(number)


def _refuse_ambiguous_number(field: str, text: str) -> None:
    if len(text) > _MAX_NUMBER_CHARS:
        return
    if _AMOUNT.fullmatch(text) and _DOTTED_THOUSANDS.fullmatch(text):
        digits = re.sub(r"[^\d.-]", "", text)
        fraction = f", or {digits}0 for the fraction" if digits.count(".") == 1 else ""
        raise Invalid.field(field, f"{text} can be read in two ways. Write {digits.replace('.', '')}{fraction}.")
    if _SPACED_THOUSANDS.fullmatch(text) or _OTHER_MONEY.fullmatch(text):
        raise Invalid.field(field, f"Write {text} as a plain number, like 1000 or 0.5. {_OR_TEXT}")


def _read_list(field: str, text: str) -> list[Any]:
    with suppress(ValueError):
        if all(isinstance(each, str) for each in read_json(f"[{text}]")):
            return list(read_json(f"[{text}]"))
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if text.startswith("[") or any(part.startswith('"') != part.endswith('"') for part in parts):
        raise Invalid.field(field, 'This is not a list. Write it like `1000, 2000` or `["a, b", "c"]`.')
    joined = (part for part in re.split(r",\s", text) if "," in part.strip(","))
    if any(re.search(r"\d,\d{3}\b", part) or _amount(field, part) is not None for part in joined):
        advice = "Put a space after each comma of the list, and no comma in a number: `1000, 2000.5`."
        raise Invalid.field(field, f"A comma between digits can be read in two ways. {advice}")
    return [read_value(field, "==", part) for part in parts]


def _amount(field: str, text: str) -> str | None:
    """None if the text is not a number at all."""
    try:
        return parsing.usd(field, text) if len(text) <= _MAX_NUMBER_CHARS else None
    except parsing.AmbiguousNumber:
        raise
    except Invalid:
        return None
