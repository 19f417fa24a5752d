"""The conditions of a rule's `when`, which test the arguments of a call.

A condition is true, false, or None if it is undecidable. None counts against the call: an ask or deny rule then
matches, and an allow rule doesn't. A tool may convert `"10115"` to 10115 or back, so comparing values of different
types is undecidable, not false.
"""

import json
import operator
import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from handrail.text import MISSING, find_argument
from handrail_server.policies.regex.matcher import Regex
from handrail_server.tenants.base.schemas import StrictSchema, pattern_means

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

_MAX_SEARCH_STEPS = 1_000_000_000
"""A longer search is undecidable, because it would hold the interpreter's lock for too long.

The engine refuses such a call before this applies. So this limit matters only for explain and what-if.
"""
MAX_NUMBER_CHARS = 4300
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")
_WORDS: dict[str, int | None] = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "off"), 0),
    **dict.fromkeys(("", "null", "none"), None),
}
"""The texts that a lenient tool could read as true, false or null."""


ArgumentPath = Annotated[
    str,
    Field(pattern=r"^[^.]+(\.[^.]+)*$", max_length=200),
    pattern_means("must be the name of an argument, or a path such as `customer.country`"),
]


class Condition(StrictSchema):
    arg: ArgumentPath
    """A dotted path into the arguments. A number in it is an index into a list."""
    op: Literal["==", "!=", "<", "<=", ">", ">=", "in", "matches"]
    value: Any

    @model_validator(mode="after")
    def _value_fits_operator(self) -> "Condition":
        if self.op in ORDERINGS and _kind(self.value) is not float:
            raise ValueError(f"{self.op} needs a number as its value")
        if self.op == "in" and not (isinstance(self.value, list) and self.value):
            raise ValueError("in needs a list of values")
        if self.op == "matches" and not isinstance(self.value, str):
            raise ValueError("matches needs a regular expression as its value")
        return self

    @cached_property
    def regex(self) -> Regex:
        """Only for the operator `matches`."""
        return Regex(self.value)

    @cached_property
    def nested_values(self) -> int:
        """How many values inside lists and objects an argument may have to be compared with, one by one."""
        level = [each for each in (self.value if self.op == "in" else [self.value]) if isinstance(each, list | dict)]
        count = len(level)
        while level := [
            inner
            for each in level
            if isinstance(each, list | dict)
            for inner in (each.values() if isinstance(each, dict) else each)
        ]:
            count += len(level)
        return count

    @property
    def identity(self) -> str:
        """The same for `5` and `5.0`, and for any order of an `in` list. Running totals are stored under it."""
        values = self.value if self.op == "in" else [self.value]
        whole = (int(_exact(each)) if isinstance(each, float) and each.is_integer() else each for each in values)
        return json.dumps(
            [self.arg, self.op, sorted({json.dumps(each, sort_keys=True, default=str) for each in whole})]
        )

    def find(self, arguments: dict[str, Any]) -> Any:
        """The argument that this condition tests, or MISSING."""
        return find_argument(arguments, self.arg)

    def holds(self, arguments: dict[str, Any]) -> bool | None:
        """None if that is undecidable, because the argument is missing or has another type than the value."""
        if (found := self.find(arguments)) is MISSING:
            return None
        if self.op == "matches":
            return self._search(found) if isinstance(found, str) else None
        if (result := self._compare(found)) is None and (number := _too_exact_for_a_float(found)) is not None:
            # The engine passes such a number on as text. Read as a number, it can show that the condition is false,
            # which spares the call an ask or deny rule. But text never satisfies an allow rule on a number.
            return False if self._compare(number) is False else None
        return result

    def _search(self, text: str) -> bool | None:
        if not self.regex.may_match(text):
            return False
        return self.regex.search(text) if self.regex.search_steps(text) <= _MAX_SEARCH_STEPS else None

    def _compare(self, found: Any) -> bool | None:
        if self.op == "in":
            return self._choices.contains(found)
        if self.op in ORDERINGS:
            return bool(ORDERINGS[self.op](_exact(found), _exact(self.value))) if _kind(found) is float else None
        return None if (equal := _equal(found, self.value)) is None else equal != (self.op == "!=")

    @cached_property
    def _choices(self) -> "_Choices":
        return _Choices(self.value)


class _Choices:
    """The list of an `in` condition, indexed so that a long list costs a call no more than a short one."""

    def __init__(self, values: list[Any]) -> None:
        self._containers = [value for value in values if isinstance(value, list | dict)]
        self._exact: dict[type, set[Any]] = {}
        self._converted: dict[type, set[Any]] = {}
        for value in (value for value in values if not isinstance(value, list | dict)):
            self._exact.setdefault(_kind(value), set()).add(_exact(value))
            self._converted.setdefault(_kind(value), set()).add(_converted(value))

    def contains(self, found: Any) -> bool | None:
        """None if a conversion of types could make it equal a choice.

        In `[10115, "Berlin"]`, the text `"10115"` is undecidable, but `"80331"` is surely not among the choices.
        """
        results = [_equal(found, value) for value in self._containers]
        if isinstance(found, list | dict):
            if True in results:
                return True
            return None if self._exact or None in results else False
        kind = _kind(found)
        if _exact(found) in self._exact.get(kind, ()):
            return True
        if results or kind not in self._exact:
            return None
        others = [values for other, values in self._converted.items() if other is not kind]
        if not others:
            return False
        converted = _converted(found)
        return None if converted is MISSING or any(converted in values for values in others) else False


def _kind(value: Any) -> type:
    """The value's type, with all kinds of number counted as `float`."""
    return float if type(value) in (int, Decimal) else type(value)


def _exact(value: Any) -> Any:
    """A float counts as the digits that were written, so that 1e23 equals 100000000000000000000000."""
    return Decimal(repr(value)) if isinstance(value, float) else value


def _converted(value: Any) -> Any:
    """The number or the null that a lenient tool could make of a value. True and false equal 1 and 0."""
    if not isinstance(value, str):
        return _exact(value)
    if len(value) > MAX_NUMBER_CHARS:
        return MISSING  # Too long to parse for each condition, so it could be any number.
    if (word := value.strip()).lower() in _WORDS:
        return _WORDS[word.lower()]
    try:
        number = Decimal(int(word, 0) if re.fullmatch(r"(?i)[-+]?0[xob]\w{1,99}", word) else word)
    except (InvalidOperation, ValueError):
        return value
    return number if number.is_finite() else value


def is_exact_as_float(number: str) -> bool:
    """Whether a float keeps all digits of the number."""
    return bool(Decimal(number) == _exact(float(number)))


def plain_number(word: str) -> int | float | None:
    """The word as a number, if that loses nothing. Otherwise None: `01067`, `+49`, `1.10` and `1e3` may be names."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", word):
        return int(word)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,99})\.(0|[0-9]{0,99}[1-9])", word):
        return float(word) if is_exact_as_float(word) else None
    is_scientific = re.fullmatch(r"-?[1-9](\.[0-9]{1,20})?e[-+][0-9]{2,3}", word)
    return float(word) if is_scientific and repr(float(word)) == word else None


def _too_exact_for_a_float(value: Any) -> Decimal | None:
    """The number in a text, if it is one that the engine would have passed on as text to keep its digits."""
    if isinstance(value, str) and len(value) <= MAX_NUMBER_CHARS and _JSON_NUMBER.fullmatch(value):
        return None if is_exact_as_float(value) or value.isdecimal() else Decimal(value)
    return None


def _equal(found: Any, value: Any) -> bool | None:
    if _kind(found) is not _kind(value):
        return None
    if isinstance(value, dict):
        return found.keys() == value.keys() and _all(_equal(found[key], value[key]) for key in value)
    if isinstance(value, list):
        return len(found) == len(value) and _all(map(_equal, found, value))
    return bool(_exact(found) == _exact(value))


def _all(results: Iterable[bool | None]) -> bool | None:
    """`all` with three values: false if any is false, else undecidable if any is undecidable."""
    seen = set(results)
    return False if False in seen else None if None in seen else True
