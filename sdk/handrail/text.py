"""Parses and cleans untrusted text and JSON, so that every database and provider accepts the result."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

MISSING: Any = object()

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Fillers, variation selectors and blank symbols, which are invisible although Python calls them printable.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_MAX_DIGITS = 4000
_MANY_DIGITS = re.compile(r"[0-9.]{17}")
_CONTAINERS = (dict, list)
_decode = msgspec.json.Decoder().decode


def clean_text(text: str) -> str:
    """Replaces NUL, which PostgreSQL rejects, and lone surrogates, which UTF-8 can't encode."""
    return _UNSTORABLE.sub("\ufffd", text)


def is_visible(text: str) -> bool:
    """`isprintable` is false for control and format characters, separators and unassigned code points."""
    return text.isprintable() and not _BLANKS.search(text)


def reveal(text: str) -> str:
    """Replaces line breaks and invisible characters with JSON escapes, so one line of JSON keeps its meaning."""
    return "".join(character if is_visible(character) else json.dumps(character)[1:-1] for character in text)


def clean_json(value: Any) -> Any:
    """Cleans every string in a JSON value. NaN and the infinities, which JSON lacks, become null."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_json(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def read_json(text: str, *, allow_nan: bool = False, exact: bool = False) -> Any:
    """Parses and cleans JSON. Raises ValueError, with the reason, if the text is not JSON.

    With `exact`, a number that a float would round becomes a `Decimal`.
    """
    exact = exact and may_have_long_numbers(text)
    try:
        if "\\u0000" not in text and not exact:
            try:
                return _decode(text)
            except ValueError:
                pass  # The slower parser below accepts lone surrogates, and gives a line and column in its errors.
        number = _exact if exact else float if allow_nan else _finite
        return clean_json(json.loads(text, parse_constant=number, parse_float=number, parse_int=_integer))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def may_have_long_numbers(text: str) -> bool:
    """A quick test on JSON text. If it is false, a float can hold each of the numbers without losing a digit."""
    return _MANY_DIGITS.search(text) is not None


def find_argument(arguments: dict[str, Any], path: str) -> Any:
    """The value at a dotted path, or MISSING. A number in the path is an index into a list."""
    found: Any = arguments
    for key in path.split("."):
        if isinstance(found, dict) and key in found:
            found = found[key]
        elif isinstance(found, list) and key.isascii() and key.isdecimal() and int(key) < len(found):
            found = found[int(key)]
        else:
            return MISSING
    return found


def deeper_than(value: Any, limit: int) -> bool:
    """Whether a JSON value has more than `limit` levels of arrays and objects."""
    level = [value]
    for _ in range(limit):
        below: list[Any] = []
        for item in level:
            if isinstance(item, _CONTAINERS):
                below += item.values() if isinstance(item, dict) else item
        if not (level := below):
            return False
    return any(isinstance(item, _CONTAINERS) for item in level)


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


def _exact(literal: str) -> float | Decimal:
    number = _finite(literal)
    return number if number == 0 or Decimal(literal) == Decimal(repr(number)) else Decimal(literal)


def _integer(literal: str) -> int:
    if len(literal) > _MAX_DIGITS:
        raise ValueError(f"a number has more than {_MAX_DIGITS} digits")
    return int(literal)
