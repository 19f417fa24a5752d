"""Prices and context windows from genai-prices, as the installed version has them. Nothing is fetched."""

from datetime import UTC, datetime
from decimal import Decimal

from genai_prices import Usage as PricedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo

from handrail.wire import Usage


def look_up(provider: str, model_id: str, base_url: str | None) -> tuple[ModelInfo | None, int | None]:
    """The entry that gives the model's price, and its context window."""
    if provider == "worker":
        prefix, _, rest = model_id.partition("/")  # As LiteLLM names them.
        priced = _find(rest, provider_id=prefix) if rest else _find(model_id)
    elif provider == "openai-compatible":
        # Whoever hosts a model sets its price, so the name alone gives only the window.
        priced = _find(model_id, url=base_url)
    else:
        priced = _find(model_id, provider_id=provider)
    known = (priced, _find(model_id.rpartition("/")[2]))
    window = next((each.context_window for each in known if each and each.context_window), None)
    return priced if priced and _prices_tokens(priced) else None, window


def cost(listing: ModelInfo, usage: Usage, at_ms: int) -> Decimal:
    # Workers count for themselves, and the library refuses more cached tokens than there was input.
    read = min(usage.cache_read_tokens, usage.input_tokens)
    counts = PricedUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - read),
    )
    return listing.get_prices(datetime.fromtimestamp(at_ms / 1000, UTC)).calc_price(counts)["total_price"]


def _find(model_id: str, provider_id: str | None = None, url: str | None = None) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model_id, None, provider_id, url)[1]
    except LookupError:
        return None


def _prices_tokens(listing: ModelInfo) -> bool:
    """An entry with no prices may be free or merely unknown. The vault entry can say which."""
    return cost(listing, Usage(1000, 1000), round(datetime.now(UTC).timestamp() * 1000)) > 0
