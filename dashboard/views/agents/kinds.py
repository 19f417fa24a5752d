"""The kinds of control in an agent's form. Each turns a setting into text, and typed text into a setting."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.typed_json import read_typed_json


@dataclass(frozen=True)
class Kind:
    show: Callable[[Any], str]
    """Never given None, which is shown as nothing."""
    read: Callable[[str, str], Any]
    """Takes the field's name and its text, which is not blank."""
    control: Literal["line", "area", "select", "switch"] = "line"
    mono: bool = False
    options: tuple[tuple[str, str], ...] = ()


def choice(*options: tuple[Any, str]) -> Kind:
    """Takes each value with its label."""

    def show(value: Any) -> str:
        return "" if value is None else str(value).lower()

    values = {show(value): value for value, _ in options}
    labels = tuple((show(value), label) for value, label in options)
    return Kind(show, lambda _, text: values.get(text, text), "select", options=labels)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)


def _read_lines(field: str, text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _read_statuses(field: str, text: str) -> list[int | None]:
    return [] if text.strip().lower() == "none" else [numbers.whole_number(field, word) for word in _words(text)]


def _show_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


LINE = Kind(str, lambda _, text: text)
PROSE = Kind(str, lambda _, text: text, "area")
WHOLE = Kind(str, numbers.whole_number)
NUMBER = Kind(
    lambda value: f"{Decimal(str(value)).normalize():f}",
    lambda field, text: float(numbers.decimal_number(field, text) or 0),
)
SWITCH = Kind(lambda value: "on" if value else "off", lambda _, text: text == "on", "switch")
PATTERNS = Kind(", ".join, lambda _, text: _words(text), "area", mono=True)
NAMES = Kind("\n".join, _read_lines, "area")
"""One to a line, since a name may hold commas and spaces."""
STATUSES = Kind(lambda value: ", ".join(map(str, value)) or "none", _read_statuses)
JSON = Kind(_show_json, read_typed_json, "area", mono=True)
JSON_LINE = Kind(json.dumps, read_typed_json, mono=True)
