"""Taking measurements in rounds, and comparing the result with its target."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    """One line of the report: a figure, and its target if it has one."""

    what: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    basis: str = ""
    """The measurements that the figure comes from."""

    @property
    def is_met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))

    def __str__(self) -> str:
        bound = f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}" if self.at_most else ""
        figure = f"{self.value:.{2 if self.value < 100 else 0}f} {self.unit}"
        return f"{self.what:58}{figure:>14}  {bound:14}{'' if self.is_met else 'MISSED':7}{self.basis}".rstrip()


def interleaved(rounds: int, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Runs each contender once per round, and returns the outcomes by name.

    Interleaving spreads a slow minute of the machine over all contenders. Every second round runs in reverse order.
    """
    outcomes: dict[str, list[T]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name in contenders if number % 2 else reversed(list(contenders)):
            outcomes[name].append(outcome := contenders[name]())
            print(f"  round {number}, {name}: {_rounded(outcome)}", file=sys.stderr)
    return outcomes


def medians(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> list[float]:
    """The median outcome of each contender, in their order."""
    return [median(each) for each in interleaved(rounds, contenders).values()]


def ratio(own: Sequence[float], others: Sequence[float]) -> tuple[float, str]:
    """The ratio of the two medians, and a text for `Finding.basis`.

    The text includes the range of the single rounds' ratios, which shows how far the figure can be trusted.
    """
    rounds = [one / other for one, other in zip(own, others, strict=True)]
    basis = f"{median(own):.4g} and {median(others):.4g}; rounds from {min(rounds):.2f} to {max(rounds):.2f} x"
    return median(own) / median(others), basis


def _rounded(outcome: object) -> str:
    if isinstance(outcome, tuple):
        return ", ".join(map(_rounded, outcome))
    return f"{outcome:.4g}" if isinstance(outcome, float) else str(outcome)
