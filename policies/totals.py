"""What a call adds to a rule's running `total`, and which of the rule's totals it belongs to.

An amount or a `per` value that can't be read counts against the call, as an undecidable condition does: the rule
matches. So no way of writing an argument gets a call around a total.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from functools import reduce
from typing import Any

from handrail.text import find_argument
from handrail_server.policies.schema import TOTAL_DIGITS, Total

ZERO = Decimal(0)
MAX_VALUE_CHARS = 1000

EXACT = Context(prec=200, rounding=ROUND_CEILING)
"""Has room for any sum of amounts. Python's default context would round a sum to 28 digits."""

_LARGEST, _SMALLEST = Decimal(f"1e{TOTAL_DIGITS}"), Decimal(f"1e-{TOTAL_DIGITS}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")


@dataclass(frozen=True)
class Share:
    """One call's part in a total."""

    amount: Decimal
    """Never negative. It is 0 if the call's amount can't be read."""
    per: tuple[str | None, ...]
    """The values of `per` in a standard form, in the order of their sorted paths. None is one that can't be read."""
    doubt: str | None = None
    """What can't be read, in words. The rule then matches, whatever the total stands at."""


@dataclass(frozen=True)
class PassedTotal:
    """Why a rule with a total matches a call."""

    total: Total
    share: Share
    before: Decimal
    """What the total stands at without this call."""

    def __str__(self) -> str:
        if self.share.doubt:
            return f"{self.share.doubt}, so the call can't be checked against the total"
        total, after = self.total, add([self.before, self.share.amount])
        subject = f"the total of {total.of}" if total.of else "the number of calls"
        names = " and ".join("user" if path == "@user" else path for path in total.per)
        return (
            f"{subject}{f' for this {names}' if names else ''} in the last {format_window(total.within)} stands at "
            f"{plain(self.before)}, and this call would make it {plain(after)}, which is over {plain(total.over)}"
        )


def share_of(total: Total, arguments: dict[str, Any], user: str | None = None) -> Share:
    paths = sorted(set(total.per))
    # The application names its users, so their names need no standard form.
    per = tuple((user or None) if path == "@user" else _standard_form(find_argument(arguments, path)) for path in paths)
    amount = Decimal(1) if total.of is None else _number(find_argument(arguments, total.of))
    if amount is None or amount < 0:
        return Share(ZERO, per, f"{total.of} is {'missing or not a number' if amount is None else 'negative'}")
    doubt = None
    if None in per:
        path = paths[per.index(None)]
        doubt = "the run has no user" if path == "@user" else f"{path} is missing, or is not a short text or a number"
    # Both bounds are beyond any `over`, so they change no verdict in the call's favour.
    return Share(EXACT.quantize(min(amount, _LARGEST), _SMALLEST).normalize(EXACT).copy_abs(), per, doubt)


def passed(total: Total, share: Share, before: Decimal) -> PassedTotal | None:
    """None if the call fits. A call that reaches `over` exactly still fits."""
    is_passed = share.doubt is not None or add([before, share.amount]) > total.over
    return PassedTotal(total, share, before) if is_passed else None


def add(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


def plain(number: Decimal) -> str:
    """Without an exponent or needless zeros."""
    return f"{number.normalize(EXACT):,f}"


def _number(value: Any) -> Decimal | None:
    """A float counts as the digits that were written. The engine passes a number with more digits on as text."""
    if isinstance(value, str):
        is_number = len(value) <= MAX_VALUE_CHARS and _NUMBER.fullmatch(value.strip())
        return Decimal(value.strip()) if is_number else None
    if type(value) not in (int, float, Decimal):
        return None
    number = Decimal(repr(value) if isinstance(value, float) else value)
    return number if number.is_finite() and abs(number.adjusted()) < EXACT.Emax else None


def _standard_form(value: Any) -> str | None:
    """One form for all values that a lenient tool could take for the same. Joining two totals is the safe mistake."""
    if isinstance(value, bool):
        value = str(value)
    if isinstance(value, str):
        if len(value) > MAX_VALUE_CHARS:
            return None
        folded = unicodedata.normalize("NFKC", value).casefold()
        value = "".join(each for each in folded if each.isprintable() and not each.isspace())
        # Python reads `1_0` as 10, and knows the digits of all scripts.
        digits = "".join(str(unicodedata.decimal(each, each)) for each in value.replace("_", ""))
        value = digits if _NUMBER.fullmatch(digits) else {"true": "1", "false": "0"}.get(value, value)
    if (number := _number(value)) is not None:
        return str(number.normalize(EXACT)) if number else "0"
    return value or None if isinstance(value, str) else None


def format_window(seconds: int) -> str:
    """The words that follow "in the last", such as `day` or `2 hours`."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, count = next((unit, seconds // size) for unit, size in units if seconds % size == 0)
    return unit if count == 1 else f"{count:,} {unit}s"
