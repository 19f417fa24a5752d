"""An ask to raise a usage limit: its new limits as fields, and those fields as the decision's arguments."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.runs.models import Ask
from handrail_server.tenants.money import dollars, to_nanos
from handrail_server.tenants.refusals import Invalid

_COST = "max_cost_usd"
UNITS = {"max_requests": "model requests", "max_tool_calls": "tool calls", "max_tokens": "tokens", _COST: "US dollars"}


@dataclass(frozen=True)
class ShownLimit:
    reached: str
    """The limit, who set it and what is used, in the engine's words."""
    new: str
    """As proposed or, once approved, as raised."""
    fields: list[tuple[str, str]]
    draft: Draft


def show_limit(ask: Ask, draft: Draft) -> ShownLimit:
    limits = ask.edited_arguments or ask.arguments
    return ShownLimit(
        (ask.reason or "").removeprefix("usage limit exceeded: "),
        in_words(limits),
        [(name, f"New limit in {UNITS[name]}") for name in limits],
        replace(draft, values={**{name: str(value) for name, value in limits.items()}, **draft.values}),
    )


def read_limits(ask: Ask, form: Form) -> dict[str, Any]:
    limits = {
        name: (numbers.usd if name == _COST else numbers.whole_number)(name, form[name]) for name in ask.arguments
    }
    if empty := [name for name, value in limits.items() if value is None]:
        raise Invalid({name: ["must not be empty"] for name in empty})
    return limits


def in_words(limits: dict[str, Any]) -> str:
    return " and ".join(_amount(name, value) for name, value in limits.items())


def _amount(name: str, value: int | str) -> str:
    return dollars(to_nanos(Decimal(value))) if name == _COST else f"{value:,} {UNITS[name]}"
