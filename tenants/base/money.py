"""Amounts of US dollars: converting, formatting and parsing them.

An amount that people write is a `Decimal` of dollars. An amount that is stored or added up is an `int` of nanodollars,
called `nanos` here.
"""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

_NANOS_PER_USD = 10**9
_MAX_USD = 10**9
_NUMBER = re.compile(r"-?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?", re.ASCII)


def to_nanos(usd: Decimal) -> int:
    """Rounds up, so that a very small cost is not counted as zero."""
    return math.ceil(usd * _NANOS_PER_USD)


def nanos_or_none(usd: Decimal | None) -> int | None:
    return None if usd is None else to_nanos(usd)


def to_usd(nanos: int) -> Decimal:
    return Decimal(nanos).scaleb(-9)


def _format_decimal(usd: Decimal) -> str:
    """The number without an exponent or trailing zeros."""
    return f"{usd.normalize():f}"


def usd_text(nanos: int) -> str:
    """The exact amount for programs to read, such as `0.0125`."""
    return _format_decimal(to_usd(nanos))


def cost_usd(nanos: int, requests: int, unpriced_calls: int) -> str | None:
    """The cost of some model calls as `usd_text`. None if none of them had a price: unknown is not the same as free."""
    return None if 0 < requests == unpriced_calls else usd_text(nanos)


def usd_or_none(nanos: int | None) -> str | None:
    return None if nanos is None else usd_text(nanos)


def format_dollars(nanos: int) -> str:
    """The amount for people to read, such as `$1,234.50`. Below a dollar it keeps three significant digits."""
    usd = to_usd(nanos)
    if 0 < usd < 1:
        usd = round(usd, 2 - usd.adjusted()).normalize()
        if usd != round(usd, 2):
            return f"${usd:f}"
    return f"${usd:,.2f}"


def format_usd(usd: Decimal | str | int) -> str:
    """`format_dollars` for an amount that is given in dollars, such as a `usd_text`."""
    return format_dollars(to_nanos(Decimal(usd)))


def format_cents(nanos: int) -> str:
    """The amount rounded to cents, for a headline figure."""
    return _with_decimals(2, nanos)


def column_formatter(amounts: Iterable[int]) -> Callable[[int], str]:
    """A formatter that gives all these amounts the same number of decimals: two, or four if any is under ten cents."""
    return partial(_with_decimals, 4 if any(0 < nanos < _NANOS_PER_USD // 10 for nanos in amounts) else 2)


def _with_decimals(decimals: int, nanos: int) -> str:
    """A very small amount is shown as, for example, `<$0.01`, so that it doesn't look free."""
    usd, smallest = to_usd(nanos), Decimal(1).scaleb(-decimals)
    return f"<${smallest}" if 0 < usd < smallest else f"${usd:,.{decimals}f}"


def _parse_usd(given: Any) -> Decimal:
    # A JSON number arrives as a float. `str` gives back the digits that were written, and `Decimal(float)` would not.
    if not isinstance(given, str | int | float | Decimal) or not _NUMBER.fullmatch(text := str(given).strip()):
        comma = ". A comma can be read in two ways, so write none" if isinstance(given, str) and "," in given else ""
        raise ValueError(f'must be an amount of US dollars, such as 5 or "0.25"{comma}')
    if (usd := Decimal(text)) < 0:
        raise ValueError("can't be negative")
    if usd > _MAX_USD or usd != round(usd, 9):
        raise ValueError(f"must be at most {_MAX_USD:,}, with at most nine decimal places")
    return abs(usd)


Usd = Annotated[
    Decimal,
    PlainValidator(_parse_usd),
    PlainSerializer(_format_decimal, return_type=str),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}]}, mode="validation"),
    WithJsonSchema({"type": "string"}, mode="serialization"),
]
"""An amount of dollars in a schema. It accepts a number or a string, and is serialized as a string."""
