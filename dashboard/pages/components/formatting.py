"""Writes numbers and durations for people, and helps to find where two texts differ."""

from collections.abc import Sequence
from datetime import datetime

SECONDS_PER_UNIT = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def duration_between(start: datetime, end: datetime) -> str:
    return format_duration(max((end - start).total_seconds(), 0))


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    rest = int(seconds)
    for unit, size in SECONDS_PER_UNIT:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2])


def short_number(number: int) -> str:
    for suffix, size in (("M", 1_000_000), ("k", 1000)):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + suffix
    return str(number)


def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    """How many characters, or lines, both begin with."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
