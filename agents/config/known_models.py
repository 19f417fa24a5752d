"""Prices and context windows from genai-prices, as the installed version has them. Nothing is fetched."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices import Usage as PricedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo

from handrail.wire import Usage

_OUTPUT_TOKENS = (
    (r"gpt-4o-2024-05-13|.*-(tts|transcribe|realtime|live|audio)\b", None),
    (r"claude-3[-.]5|gemini-(1\.5|2\.0)|deepseek-chat", 8000),
    (
        r"(chat)?gpt-4(o|\.[15])|gpt-([\d.]+-)?(chat|search)|gpt-oss|o[134]\b|grok-([3-9]|code)|deepseek-(reasoner|v[4-9])",
        16_000,
    ),
    (r"claude-(3[-.]7|[4-9]|[a-z]+-[4-9])|gemini-(2\.5|[3-9])|gpt-[5-9]|codex", 32_000),
)
"""The default `max_tokens` by the start of a model's name, first match first. genai-prices has no such figure.

Each is within what the family's smallest model allows. It is less than the most, since a call reserves all of it, and
providers count it against their rate limits.
"""


def default_output_tokens(model_id: str) -> int | None:
    """None for a model of no known family. A host's prefix, as in `us.anthropic.claude-…`, is passed over."""
    name = re.sub(r"^.*/|^ft:|^([a-z]+\.)+", "", model_id.lower())
    return next((tokens for family, tokens in _OUTPUT_TOKENS if re.match(family, name)), None)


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
