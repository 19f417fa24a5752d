"""The limits and prices that hold for a vault model, and where each comes from."""

from typing import NamedTuple

from handrail.wire import Usage
from handrail_server.agents.config_cache import terms_of_stored
from handrail_server.agents.model_terms import Source, Terms
from handrail_server.tenants import clock
from handrail_server.tenants.models import VaultModel
from handrail_server.tenants.money import dollars, to_nanos

_SOURCES: dict[Source, str] = {
    "vault": "Set here",
    "endpoint": "From the endpoint",
    "catalogue": "From the catalogue",
    "default": "Assumed",
}
_SAMPLE = 1000
"""Tokens. So few that a price with tiers gives its first."""


class Fact(NamedTuple):
    label: str
    value: str
    source: str
    is_missing: bool = False


def facts_of(model: VaultModel) -> list[Fact]:
    terms, most = terms_of_stored(model), model.max_concurrency
    return [
        Fact("Context window", f"{terms.context.tokens:,}", _SOURCES[terms.context.source]),
        Fact("Output limit", f"{terms.output.tokens:,}", _SOURCES[terms.output.source]),
        _price(terms),
        Fact("Calls at once", f"{most:,}" if most else "No limit", _SOURCES["vault"] if most else ""),
    ]


def _price(terms: Terms) -> Fact:
    label = "Per million tokens"
    if terms.price_source == "unpriced":
        return Fact(label, "Unpriced", "Refused under a budget", is_missing=True)
    own = terms.price.usd_per_mtok
    per_input, per_output = map(to_nanos, own) if own else _listed_prices(terms)
    source = _SOURCES[terms.price_source]
    return Fact(label, f"{dollars(per_input)} in, {dollars(per_output)} out", source)


def _listed_prices(terms: Terms) -> list[int]:
    now = clock.now_ms()
    per_call, *samples = (terms.price.cost(each, now) or 0 for each in (Usage(), Usage(_SAMPLE, 0), Usage(0, _SAMPLE)))
    return [(sample - per_call) * (1_000_000 // _SAMPLE) for sample in samples]
