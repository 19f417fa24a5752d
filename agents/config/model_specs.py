"""What a model takes and what it costs: by its vault entry, its endpoint, the known catalogue, or else by default."""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from handrail.wire import SERVED_AGENT, ModelLimits, Usage, Value
from handrail_server.tenants.base.money import to_nanos

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

DEFAULT_CONTEXT_TOKENS = 128_000
DEFAULT_OUTPUT_TOKENS = 4096
"""For an unknown model. A larger default shrinks no further than this."""

LimitSource = Literal["vault", "endpoint", "catalogue", "default"]


@dataclass(frozen=True)
class ModelConfig:
    provider: str
    model_id: str
    base_url: str | None = None
    sealed_secret: str | None = field(default=None, repr=False)
    output_tokens: int | None = None
    script: list[dict[str, Any]] | None = None
    context_tokens: int | None = None
    usd_per_mtok: tuple[Decimal, Decimal] | None = None
    """For input and for output."""
    max_concurrency: int | None = None
    endpoint_limits: ModelLimits = field(default_factory=ModelLimits)
    ask_limits_at: int | None = None
    """From when its calls wait for the endpoint to be asked. None if there is no need."""
    api: str | None = None


class Limit(NamedTuple):
    tokens: int
    source: LimitSource


class Price(Value, frozen=True):
    """Which model a call goes to, and what that costs. A call keeps it, whatever becomes of the vault entry."""

    provider: str
    model_id: str
    base_url: str | None = None
    usd_per_mtok: tuple[Decimal, Decimal] | None = None
    """For input and for output. Without them, the catalogue decides."""

    def cost(self, usage: Usage, at_ms: int) -> int | None:
        """In nanodollars. None is unpriced, which is not free.

        A bill of 0 doesn't replace a price, since gateways report 0 for models whose price they don't know.
        """
        if usage.cost_usd:
            return to_nanos(Decimal(str(usage.cost_usd)))
        if self.usd_per_mtok:
            per_input, per_output = self.usd_per_mtok
            return to_nanos((per_input * usage.input_tokens + per_output * usage.output_tokens) / 1_000_000)
        if (listing := _known(self.provider, self.model_id, self.base_url)[0]) is None:
            return None
        from handrail_server.agents.config import known_models

        return to_nanos(known_models.cost(listing, usage, at_ms))

    def worst_cost(self, input_tokens: int, output_tokens: int, at_ms: int) -> int | None:
        """Writing to a provider's cache can cost more than plain input."""
        if (plain := self.cost(Usage(input_tokens, output_tokens), at_ms)) is None:
            return None
        return max(plain, self.cost(Usage(input_tokens, output_tokens, 0, input_tokens), at_ms) or 0)


@dataclass(frozen=True)
class ModelSpec:
    context: Limit
    output: Limit
    price: Price
    price_source: Literal["vault", "catalogue", "unpriced"]
    is_provisional: bool
    """Its endpoint is about to be asked for its limits."""

    @cached_property
    def digest(self) -> str:
        """Changes with anything that would change the plan or the reservation of a call."""
        return hashlib.blake2b(repr((self.context, self.output, self.price)).encode(), digest_size=4).hexdigest()

    @property
    def is_window_confirmed(self) -> bool:
        """A name in the catalogue may stand for a model that is served with another window."""
        return self.context.source in ("vault", "endpoint")

    def max_tokens_within(self, window: int) -> int:
        """For an agent that sets none. Some endpoints give the whole window as the output's limit."""
        if self.output.tokens <= window * 0.75:
            return self.output.tokens
        return max(window // 4, DEFAULT_OUTPUT_TOKENS if window * 0.75 >= DEFAULT_OUTPUT_TOKENS else 1)


def build_model_spec(entry: ModelConfig) -> ModelSpec:
    listing, window, output = _known(entry.provider, entry.model_id, entry.base_url)
    told = entry.endpoint_limits
    return ModelSpec(
        _first(entry.context_tokens, told.context_tokens, window, DEFAULT_CONTEXT_TOKENS),
        _first(entry.output_tokens, told.output_tokens, output, DEFAULT_OUTPUT_TOKENS),
        Price(entry.provider, entry.model_id, entry.base_url, entry.usd_per_mtok),
        "vault" if entry.usd_per_mtok else "catalogue" if listing else "unpriced",
        is_provisional=entry.ask_limits_at == 0 and not entry.context_tokens,
    )


@lru_cache(maxsize=4096)
def _known(provider: str, model_id: str, base_url: str | None) -> "tuple[ModelInfo | None, int | None, int | None]":
    """The model's entry in the catalogue of prices, its window, and its default `max_tokens`."""
    if provider == "scripted" or model_id.startswith(SERVED_AGENT):
        return None, None, None
    from handrail_server.agents.config import known_models  # It takes half a second to load.

    return *known_models.look_up(provider, model_id, base_url), known_models.default_output_tokens(model_id)


def _first(vault: int | None, endpoint: int | None, catalogue: int | None, default: int) -> Limit:
    given: dict[LimitSource, int | None] = {"vault": vault, "endpoint": endpoint, "catalogue": catalogue}
    return next((Limit(tokens, source) for source, tokens in given.items() if tokens), Limit(default, "default"))
