"""What a model takes and what it costs: by its vault entry, its endpoint, the known catalogue, or else by default."""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from handrail.wire import SERVED_AGENT, ModelLimits, Usage
from tenants.money import to_nanos

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

DEFAULT_CONTEXT_TOKENS = 128_000
DEFAULT_OUTPUT_TOKENS = 4096

Source = Literal["vault", "endpoint", "catalogue", "default"]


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


class Limit(NamedTuple):
    tokens: int
    source: Source


@dataclass(frozen=True)
class Terms:
    provider: str
    model_id: str
    context: Limit
    output: Limit
    own_price: tuple[Decimal, Decimal] | None = None
    listing: "ModelInfo | None" = None
    """Its entry in genai-prices, if that has the price."""

    @property
    def is_priced(self) -> bool:
        return self.own_price is not None or self.listing is not None

    @cached_property
    def answerer(self) -> str:
        """As a reply's event records it."""
        return f"{self.provider}:{self.model_id}"

    @cached_property
    def digest(self) -> str:
        """Changes with anything that would change the plan or the reservation of a call."""
        facts = (self.context, self.output, self.own_price, self.listing and self.listing.id)
        return hashlib.blake2b(repr(facts).encode(), digest_size=4).hexdigest()

    def cost(self, usage: Usage, at_ms: int) -> int | None:
        """In nanodollars. None is unpriced, which is not free."""
        if self.own_price:
            per_input, per_output = self.own_price
            return to_nanos((per_input * usage.input_tokens + per_output * usage.output_tokens) / 1_000_000)
        if self.listing is None:
            return None
        from agents import known_models

        return to_nanos(known_models.cost(self.listing, usage, at_ms))

    def worst_cost(self, input_tokens: int, output_tokens: int, at_ms: int) -> int | None:
        """Writing to a provider's cache can cost more than plain input."""
        cases = (Usage(input_tokens, output_tokens, 0, written) for written in (0, input_tokens))
        return max(self.cost(usage, at_ms) or 0 for usage in cases) if self.is_priced else None

    def max_tokens_within(self, window: int) -> int:
        """For an agent that sets none. Some endpoints give the whole window as the output's limit."""
        return max(window // 4, 1) if self.output.tokens > window * 0.75 else self.output.tokens


def terms_of(name: str, entry: ModelConfig | None) -> Terms:
    """With no vault entry, the model is a worker's, and only its name says what it is."""
    entry = entry or ModelConfig("worker", name)
    listing, window = None, None
    if entry.provider != "scripted" and not name.startswith(SERVED_AGENT):
        from agents import known_models  # It takes half a second to load.

        listing, window = known_models.look_up(entry.provider, entry.model_id, entry.base_url)
    told = entry.endpoint_limits
    return Terms(
        entry.provider,
        entry.model_id,
        _first(entry.context_tokens, told.context_tokens, window, DEFAULT_CONTEXT_TOKENS),
        _first(entry.output_tokens, told.output_tokens, None, DEFAULT_OUTPUT_TOKENS),
        entry.usd_per_mtok,
        None if entry.usd_per_mtok else listing,
    )


def _first(vault: int | None, endpoint: int | None, catalogue: int | None, default: int) -> Limit:
    given: dict[Source, int | None] = {"vault": vault, "endpoint": endpoint, "catalogue": catalogue}
    return next((Limit(tokens, source) for source, tokens in given.items() if tokens), Limit(default, "default"))
