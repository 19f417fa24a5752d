"""A model's token limits and price.

Each figure comes from the first source that has it: the model's vault entry, its endpoint, the catalogue of known
models (`known_models`), or a default.

Runs store `ModelSpec.digest`, which hashes the reprs of `Limit` and `Price`. Renaming either class changes it.
"""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import replace

from handrail.providers import OPENAI_COMPATIBLE, SCRIPTED
from handrail.providers.clouds import takes_pdfs
from handrail.wire import SERVED_AGENT, ModelLimits, Usage, Value
from handrail_server.agents.config.file_support import FileSupport, file_support
from handrail_server.tenants.base.money import to_nanos

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

DEFAULT_CONTEXT_TOKENS = 128_000
DEFAULT_OUTPUT_TOKENS = 4096
"""The `max_tokens` of an unknown model. A larger default is never reduced below this to fit a request."""

_HOUR_MS = 3_600_000

LimitSource = Literal["vault", "endpoint", "catalogue", "default"]


@dataclass(frozen=True)
class ModelConfig:
    """A model's entry in the vault, or a stand-in for a model that a worker serves."""

    provider: str
    model_id: str
    base_url: str | None = None
    sealed_secret: str | None = field(default=None, repr=False)
    output_tokens: int | None = None
    script: list[dict[str, Any]] | None = None
    context_tokens: int | None = None
    usd_per_mtok: tuple[Decimal, Decimal] | None = None
    """The price of a million input tokens, and of a million output tokens."""
    cache_read_usd_per_mtok: Decimal | None = None
    cache_write_usd_per_mtok: Decimal | None = None
    max_concurrency: int | None = None
    endpoint_limits: ModelLimits = field(default_factory=ModelLimits)
    ask_limits_at: int | None = None
    """From this time, the next call first asks the endpoint for its token limits. None if there is no need to ask."""
    api: str | None = None
    fallbacks: tuple[str, ...] = ()
    region: str | None = None
    project: str | None = None
    deployment: str | None = None
    api_version: str | None = None
    reads: tuple[str, ...] | None = None
    """The kinds of file that the model reads besides text. If None, the catalogue decides."""

    @cached_property
    def endpoint_digest(self) -> str:
        """Changes when the entry is pointed at another model or URL, or gets another key."""
        facts = (self.provider, self.model_id, self.base_url, self.api, self.sealed_secret, self.script)
        cloud = (self.region, self.project, self.deployment, self.api_version)
        return hashlib.blake2b(repr(facts + cloud).encode(), digest_size=8).hexdigest()


class Limit(NamedTuple):
    """A number of tokens, and where that number came from."""

    tokens: int
    source: LimitSource


class Price(Value, frozen=True):
    """Which model a call goes to, and its price. A call keeps this even if the vault entry changes or is deleted."""

    provider: str
    model_id: str
    base_url: str | None = None
    usd_per_mtok: tuple[Decimal, Decimal] | None = None
    """The price of a million input tokens, and of a million output tokens. If None, the catalogue's is used."""
    cache_read_usd_per_mtok: Decimal | None = None
    cache_write_usd_per_mtok: Decimal | None = None
    """The prices of a million cached input tokens. They apply only together with `usd_per_mtok`."""

    def cost(self, usage: Usage, at_ms: int) -> int | None:
        """The cost in nanodollars. None means that the price is unknown, not that the call is free.

        The provider's own figure comes first, unless it is 0: gateways report 0 for a model whose price they don't
        know.
        """
        if usage.cost_usd:
            return to_nanos(Decimal(str(usage.cost_usd)))
        usage = _within_input(usage)
        if self.usd_per_mtok:
            per_input, per_output = self.usd_per_mtok
            usd = per_input * usage.input_tokens + per_output * usage.output_tokens
            if usage.cache_read_tokens or usage.cache_write_tokens:
                per_read, per_write = self._cached_prices(per_input, at_ms)
                usd += (per_read - per_input) * usage.cache_read_tokens
                usd += (per_write - per_input) * usage.cache_write_tokens
            return to_nanos(usd / 1_000_000)
        if (listing := _catalogue_entry(self.provider, self.model_id, self.base_url)[0]) is None:
            return None
        from handrail_server.agents.config import known_models

        return to_nanos(known_models.cost(listing, usage, at_ms))

    def worst_cost(self, input_tokens: int, output_tokens: int, at_ms: int) -> int | None:
        """The highest possible cost. Writing to a provider's cache can cost more than plain input."""
        if (plain := self.cost(Usage(input_tokens, output_tokens), at_ms)) is None:
            return None
        written = self.cost(Usage(input_tokens, output_tokens, 0, input_tokens), at_ms)
        read = self.cost(Usage(input_tokens, output_tokens, input_tokens), at_ms) if self.cache_read_usd_per_mtok else 0
        return max(plain, written or 0, read or 0)

    def cache_savings(self, usage: Usage, at_ms: int) -> int:
        """How many nanodollars more the call would have cost with no cache. Negative if its writes cost the most."""
        if not (usage.cache_read_tokens or usage.cache_write_tokens):
            return 0
        plain = self.cost(Usage(usage.input_tokens, usage.output_tokens), at_ms)
        return (plain or 0) - (self.cost(replace(usage, cost_usd=None), at_ms) or 0)

    def _cached_prices(self, per_input: Decimal, at_ms: int) -> tuple[Decimal, Decimal]:
        """A price that isn't set follows the catalogue in proportion, so a free or discounted model stays so."""
        plain, read, write = _catalogue_input_costs(self.provider, self.model_id, self.base_url, at_ms // _HOUR_MS)
        per_read, per_write = self.cache_read_usd_per_mtok, self.cache_write_usd_per_mtok
        return (
            per_input * read / plain if per_read is None else per_read,
            per_input * write / plain if per_write is None else per_write,
        )


@dataclass(frozen=True)
class ModelSpec:
    """What the engine needs to plan a model call: the context window, the output limit and the price."""

    context: Limit
    output: Limit
    price: Price
    price_source: Literal["vault", "catalogue", "unpriced"]
    is_provisional: bool
    """True if the limits may still change, because the endpoint is about to be asked for them."""
    files: FileSupport

    @cached_property
    def digest(self) -> str:
        """A hash of everything that affects how a call is planned and how much it reserves."""
        return hashlib.blake2b(repr((self.context, self.output, self.price)).encode(), digest_size=4).hexdigest()

    @property
    def is_window_confirmed(self) -> bool:
        """False for the catalogue's figure, because a host may serve the same model with another window."""
        return self.context.source in ("vault", "endpoint")

    def max_tokens_within(self, window: int) -> int:
        """The `max_tokens` for an agent that sets none.

        Some endpoints report the whole window as their output limit, which would leave no room for the input.
        """
        if self.output.tokens <= window * 0.75:
            return self.output.tokens
        return max(window // 4, DEFAULT_OUTPUT_TOKENS if window * 0.75 >= DEFAULT_OUTPUT_TOKENS else 1)


def build_model_spec(entry: ModelConfig) -> ModelSpec:
    listing, window, output = _catalogue_entry(entry.provider, entry.model_id, entry.base_url)
    reported = entry.endpoint_limits
    cached_prices = entry.cache_read_usd_per_mtok, entry.cache_write_usd_per_mtok
    return ModelSpec(
        _first_known_limit(entry.context_tokens, reported.context_tokens, window, DEFAULT_CONTEXT_TOKENS),
        _first_known_limit(entry.output_tokens, reported.output_tokens, output, DEFAULT_OUTPUT_TOKENS),
        Price(entry.provider, entry.model_id, entry.base_url, entry.usd_per_mtok, *cached_prices),
        "vault" if entry.usd_per_mtok else "catalogue" if listing else "unpriced",
        is_provisional=entry.ask_limits_at == 0 and not entry.context_tokens,
        files=file_support(entry.provider, entry.model_id, entry.reads, api_takes_pdfs=_api_takes_pdfs(entry)),
    )


def _api_takes_pdfs(entry: ModelConfig) -> bool:
    if entry.provider == OPENAI_COMPATIBLE:  # Servers such as Ollama, vLLM and llama.cpp reject a request with a PDF.
        return False
    return takes_pdfs(entry.provider, entry.model_id, entry.api, entry.api_version)


@lru_cache(maxsize=4096)
def _catalogue_entry(
    provider: str, model_id: str, base_url: str | None
) -> "tuple[ModelInfo | None, int | None, int | None]":
    """The model's price listing, context window and default `max_tokens`, as far as the catalogue knows them."""
    if provider == SCRIPTED or model_id.startswith(SERVED_AGENT):
        return None, None, None
    from handrail_server.agents.config import known_models  # Imported late, because it takes half a second.

    return *known_models.look_up(provider, model_id, base_url), known_models.default_output_tokens(model_id)


@lru_cache(maxsize=4096)
def _catalogue_input_costs(provider: str, model_id: str, base_url: str | None, hour: int) -> tuple[Decimal, ...]:
    """What the same input costs plain, read from the cache, and written to it. All are equal if that is unknown."""
    if listing := _catalogue_entry(provider, model_id, base_url)[0]:
        from handrail_server.agents.config import known_models

        samples = (Usage(), Usage(1000), Usage(1000, cache_read_tokens=1000), Usage(1000, cache_write_tokens=1000))
        per_call, *costs = (known_models.cost(listing, each, hour * _HOUR_MS) for each in samples)
        if costs[0] > per_call:
            return tuple(cost - per_call for cost in costs)
    return (Decimal(1),) * 3


def _within_input(usage: Usage) -> Usage:
    """Workers report their own counts, and more cached tokens than input tokens could make a cost negative."""
    if usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens:
        return usage
    read = min(usage.cache_read_tokens, usage.input_tokens)
    return replace(
        usage, cache_read_tokens=read, cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - read)
    )


def _first_known_limit(vault: int | None, endpoint: int | None, catalogue: int | None, default: int) -> Limit:
    given: dict[LimitSource, int | None] = {"vault": vault, "endpoint": endpoint, "catalogue": catalogue}
    return next((Limit(tokens, source) for source, tokens in given.items() if tokens), Limit(default, "default"))
