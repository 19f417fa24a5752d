"""Prices and context windows of well-known models, from the installed genai-prices package. Nothing is fetched."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices import Usage as PricedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo

from handrail.providers import MODEL_PROVIDERS, bare_model_name
from handrail.providers.clouds import BEDROCK
from handrail.wire import Usage

_OUTPUT_TOKENS_BY_FAMILY = (
    (r"gpt-4o-2024-05-13|.*-(tts|transcribe|realtime|live|audio)\b", None),
    (r"claude-3[-.]5|gemini-(1\.5|2\.0)|deepseek-chat", 8000),
    (
        r"(chat)?gpt-4(o|\.[15])|gpt-([\d.]+-)?(chat|search)|gpt-oss|o[134]\b|grok-([3-9]|code)|deepseek-(reasoner|v[4-9])",
        16_000,
    ),
    (r"claude-(3[-.]7|[4-9]|[a-z]+-[4-9])|gemini-(2\.5|[3-9])|gpt-[5-9]|codex", 32_000),
)
"""The default `max_tokens`, by a pattern for the start of a model's name. The first match wins.

genai-prices has no such figure. Each value is one that the family's smallest model accepts. It is below the maximum,
because a call reserves all of its `max_tokens`, and providers count it against their rate limits.
"""


def default_output_tokens(model_id: str) -> int | None:
    """The default `max_tokens`, or None for an unknown family."""
    name = bare_model_name(model_id)
    return next((tokens for family, tokens in _OUTPUT_TOKENS_BY_FAMILY if re.match(family, name)), None)


def look_up(provider: str, model_id: str, base_url: str | None) -> tuple[ModelInfo | None, int | None]:
    """Returns the listing that has the model's price, and the model's context window. Either can be None."""
    if provider == "worker":
        prefix, _, rest = model_id.partition("/")  # LiteLLM's names have the form `provider/model`.
        priced = _find(rest, provider_id=prefix) if rest else _find(model_id)
    elif (entry := MODEL_PROVIDERS.get(provider)) and entry.price_id:
        priced = _find(model_id, provider_id=entry.price_id)
        if priced is None and provider == BEDROCK:
            priced = _find_without_version(model_id, entry.price_id)
    else:
        # Each host sets its own price, so the price is found by URL. The model's name gives only the window.
        priced = _find(model_id, url=base_url)
    listings = (priced, _find(model_id.rpartition("/")[2]))
    window = next((each.context_window for each in listings if each and each.context_window), None)
    return priced if priced and _has_token_prices(priced) else None, window


def cost(listing: ModelInfo, usage: Usage, at_ms: int) -> Decimal:
    """The cost of the usage in US dollars, at the prices that applied at the time `at_ms`."""
    counts = PricedUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return listing.get_prices(datetime.fromtimestamp(at_ms / 1000, UTC)).calc_price(counts)["total_price"]


def _find(model_id: str, provider_id: str | None = None, url: str | None = None) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model_id, None, provider_id, url)[1]
    except LookupError:
        return None


def _find_without_version(model_id: str, provider_id: str) -> ModelInfo | None:
    """`bedrock-mantle` names a model without the date and version that the catalogue lists it under."""
    versioned = re.compile(rf"(regional\.)?{re.escape(model_id)}(-\d{{8}})?-v?\d+:\d+")
    listings = (each for provider in get_snapshot().providers if provider.id == provider_id for each in provider.models)
    return next((listing for listing in listings if versioned.fullmatch(listing.id)), None)


def _has_token_prices(listing: ModelInfo) -> bool:
    """A listing without prices may mean free or unknown, so it isn't used. A vault model can set its own price."""
    return cost(listing, Usage(1000, 1000), round(datetime.now(UTC).timestamp() * 1000)) > 0
