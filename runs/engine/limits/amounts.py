"""The quantities of usage limits: what calls use, what they reserve beforehand, and the limits on both."""

from collections.abc import Iterable
from typing import NamedTuple

from handrail.wire import Usage, Value
from handrail_server.policies.schema import UsageLimits

UNKNOWN_COST = 1
"""What a served agent's step reserves if nobody has priced that agent. It fits until a budget or a limit is spent."""


class Amount(NamedTuple):
    """An amount of usage. Each field has the name of the limit that applies to it. Money is in nanodollars."""

    max_requests: int = 0
    max_tool_calls: int = 0
    max_tokens: int = 0
    max_cost_usd: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(*map(int.__add__, self, other))

    def minus(self, other: "Amount") -> "Amount":
        return Amount(*map(int.__sub__, self, other))


class Reservation(Value, frozen=True):
    """The worst case of one attempt at a model call. It counts against limits and the budget until the attempt ends."""

    size: int
    """The size of the request in bytes."""
    input_tokens: int
    max_tokens: int
    terms: str
    """`ModelSpec.digest` when the call was planned. Empty if the model's limits were only a guess."""
    cost: int | None = None
    """In nanodollars. None if the model is unpriced."""
    least_cost: int | None = None
    """The cost with the smallest `max_tokens` that the call may shrink to. None if it can't shrink."""

    @property
    def amount(self) -> Amount:
        return Amount(1, 0, self.input_tokens + self.max_tokens, self.cost or 0)

    def fits_only_smaller(self, unspent: int | None) -> bool:
        """Whether the unspent budget is too small for the call as it is, but enough with a smaller `max_tokens`."""
        return unspent is not None and self.least_cost is not None and self.least_cost <= unspent < (self.cost or 0)


class ModelCharge(Value, frozen=True):
    """The part of a served agent's charge that is for one model."""

    model: str
    usage: Usage
    cost: int | None
    cache_savings: int = 0


class Caps(Value, frozen=True):
    """One set of usage limits, in the units of `Amount`."""

    limits: dict[str, int]
    asks: bool = False
    """Whether a run that reaches a limit asks an admin, instead of failing."""

    @classmethod
    def of(cls, written: UsageLimits | None) -> "Caps | None":
        if written is None or not (limits := written.amounts()):
            return None
        return cls(limits, written.on_limit == "ask")


class RunUsage(NamedTuple):
    """What one run has used and reserved by itself, without its children."""

    lineage: tuple[int, ...]
    used: Amount
    reserved: Amount


class TreeUsage:
    """The usage of each run of a tree. It keeps running totals, so that a check needn't add up the whole tree."""

    def __init__(self, shares: Iterable[tuple[int, RunUsage]]) -> None:
        self._shares: dict[int, RunUsage] = {}
        self._totals: dict[int, tuple[Amount, Amount]] = {}
        for run_id, share in shares:
            self.put(run_id, share)

    def put(self, run_id: int, share: RunUsage) -> None:
        used, reserved = share.used, share.reserved
        if before := self._shares.get(run_id):
            used, reserved = used.minus(before.used), reserved.minus(before.reserved)
        self._shares[run_id] = share
        for id in (*share.lineage, run_id):
            totals = self._totals.get(id)
            self._totals[id] = (totals[0].plus(used), totals[1].plus(reserved)) if totals else (used, reserved)

    def under(self, run_id: int, *, without: int) -> tuple[Amount, Amount]:
        """What a run and all runs below it have used and reserved, leaving out the run `without`."""
        used, reserved = self._totals.get(run_id, (Amount(), Amount()))
        if own := self._shares.get(without):
            return used.minus(own.used), reserved.minus(own.reserved)
        return used, reserved
