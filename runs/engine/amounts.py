"""What calls use up, what they set aside beforehand, and what caps both."""

from typing import NamedTuple

from handrail.wire import Value
from policies.schema import UsageLimits
from tenants.money import to_nanos


class Amount(NamedTuple):
    """Each field is named for the limit that caps it. Money is in nanodollars."""

    max_requests: int = 0
    max_tool_calls: int = 0
    max_tokens: int = 0
    max_cost_usd: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(*map(int.__add__, self, other))


class Reservation(Value, frozen=True):
    """The worst case of each attempt at a model call."""

    size: int
    """The request's bytes."""
    input_tokens: int
    max_tokens: int
    terms: str
    """The digest of the model's limits and prices, as they were."""
    cost: int | None = None
    """None if the model is unpriced."""

    @property
    def amount(self) -> Amount:
        return Amount(1, 0, self.input_tokens + self.max_tokens, self.cost or 0)


class Caps(Value, frozen=True):
    """One layer's usage limits, in the units of an Amount."""

    limits: dict[str, int]
    asks: bool = False

    @classmethod
    def of(cls, written: UsageLimits | None) -> "Caps | None":
        if written is None:
            return None
        given = {name: value for name in Amount._fields if (value := getattr(written, name)) is not None}
        if written.max_cost_usd is not None:
            given["max_cost_usd"] = to_nanos(written.max_cost_usd)
        return cls(given, written.on_limit == "ask") if given else None


class Share(NamedTuple):
    """One run's part in the usage of its tree."""

    lineage: tuple[int, ...]
    used: Amount
    reserved: Amount
