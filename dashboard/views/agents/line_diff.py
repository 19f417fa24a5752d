"""The lines in which two texts differ, with a few around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

_AROUND = 3
_MOST_LINES = 1000
"""Of each text, between what the two begin and end with. Matching takes up to the square of it."""


@dataclass(frozen=True)
class Line:
    kind: Literal["same", "removed", "added"]
    start: str
    stressed: str = ""
    end: str = ""


@dataclass(frozen=True)
class Diff:
    hunks: list[list[Line]]
    is_cut: bool


def diff_lines(before: str, after: str) -> Diff:
    old, new = before.split("\n")[:-1], after.split("\n")[:-1]
    skipped = max(_shared(old, new) - _AROUND, 0)
    old, new = old[skipped:], new[skipped:]
    if spare := max(_shared(old[::-1], new[::-1]) - _AROUND, 0):
        old, new = old[:-spare], new[:-spare]
    hunks = []
    for steps in SequenceMatcher(None, old[:_MOST_LINES], new[:_MOST_LINES]).get_grouped_opcodes(_AROUND):
        hunk: list[Line] = []
        for step, old_from, old_to, new_from, new_to in steps:
            gone, come = old[old_from:old_to], new[new_from:new_to]
            hunk += [Line("same", line) for line in gone] if step == "equal" else _replaced(gone, come)
        hunks.append(hunk)
    return Diff(hunks, max(len(old), len(new)) > _MOST_LINES)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def _replaced(gone: list[str], come: list[str]) -> list[Line]:
    if len(gone) != len(come):
        return [Line("removed", line) for line in gone] + [Line("added", line) for line in come]
    pairs = list(zip(gone, come, strict=True))
    return [_stressed("removed", old, new) for old, new in pairs] + [_stressed("added", new, old) for old, new in pairs]


def _stressed(kind: Literal["removed", "added"], line: str, other: str) -> Line:
    """A paragraph of a prompt is one line, in which a changed word would be hard to find."""
    start = _shared(line, other)
    end = len(line) - _shared(line[start:][::-1], other[start:][::-1])
    return Line(kind, line[:start], line[start:end], line[end:])
