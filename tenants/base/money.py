"""Money is a Decimal where people write or read it, and a whole number of nanodollars where it is added up."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

_NANOS = 10**9
_MOST_USD = 10**9
_NUMBER = re.compile(r"-?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?", re.ASCII)


def to_nanos(usd: Decimal) -> int:
    """Rounds up, so that no fraction of a call is free."""
    return math.ceil(usd * _NANOS)


def to_usd(nanos: int) -> Decimal:
    return Decimal(nanos).scaleb(-9)


def _format_decimal(usd: Decimal) -> str:
    """With no exponent and no trailing zeros."""
    return f"{usd.normalize():f}"


def usd_text(nanos: int) -> str:
    """For programs."""
    return _format_decimal(to_usd(nanos))


def format_dollars(nanos: int) -> str:
    """For people: cents, or three significant digits of what is less than a dollar."""
    usd = to_usd(nanos)
    if 0 < usd < 1:
        usd = round(usd, 2 - usd.adjusted()).normalize()
        if usd != round(usd, 2):
            return f"${usd:f}"
    return f"${usd:,.2f}"


def format_cents(nanos: int) -> str:
    """For a figure that is read at a glance."""
    return _with_decimals(2, nanos)


def column_formatter(amounts: Iterable[int]) -> Callable[[int], str]:
    """Writes all of these with the same number of decimals: two, or four if any is under ten cents."""
    return partial(_with_decimals, 4 if any(0 < nanos < _NANOS // 10 for nanos in amounts) else 2)


def _with_decimals(decimals: int, nanos: int) -> str:
    """What cost something never reads as free."""
    usd, least = to_usd(nanos), Decimal(1).scaleb(-decimals)
    return f"<${least}" if 0 < usd < least else f"${usd:,.{decimals}f}"


def _read(given: Any) -> Decimal:
    # A JSON number arrives as a float, whose shortest form has the digits that were written.
    if not isinstance(given, str | int | float | Decimal) or not _NUMBER.fullmatch(text := str(given).strip()):
        comma = ". A comma can be read in two ways, so write none" if isinstance(given, str) and "," in given else ""
        raise ValueError(f'must be an amount of US dollars, such as 5 or "0.25"{comma}')
    if (usd := Decimal(text)) < 0:
        raise ValueError("can't be negative")
    if usd > _MOST_USD or usd != round(usd, 9):
        raise ValueError(f"must be at most {_MOST_USD:,}, with at most nine decimal places")
    return abs(usd)


Usd = Annotated[
    Decimal,
    PlainValidator(_read),
    PlainSerializer(_format_decimal, return_type=str),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}]}, mode="validation"),
    WithJsonSchema({"type": "string"}, mode="serialization"),
]


def cost_usd(nanos: int, requests: int, unpriced_calls: int) -> str | None:
    """None if no call had a price, since that is not the same as free."""
    return None if 0 < requests == unpriced_calls else usd_text(nanos)


def usd_or_none(nanos: int | None) -> str | None:
    return None if nanos is None else usd_text(nanos)
