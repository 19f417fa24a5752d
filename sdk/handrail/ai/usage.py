"""Reads what a provider bills for a call: the tokens, including hidden ones, and the provider's own cost figure."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai.usage import RequestUsage, RunUsage

from handrail.wire import Usage

_MAX_COUNT = 2**31 - 1
_MAX_COST_USD = 1_000_000
_TICKS_PER_USD = 10**10


def read_usage(usage: RequestUsage | RunUsage, cost_usd: float | None) -> Usage | None:
    """Returns None if the provider reported no usage. That means unknown, not free."""
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    if not any(counts) and not cost_usd:
        return None
    inputs, outputs, cache_reads, cache_writes = (min(max(int(count), 0), _MAX_COUNT) for count in counts)
    return Usage(inputs, outputs, cache_reads, cache_writes, _usd(cost_usd))


def count_hidden_tokens(reported: Any) -> None:
    """Corrects, in place, a chat completion's `usage` whose total is more than the sum of its parts.

    xAI and Gemini leave reasoning out of the completion tokens. Some gateways leave cached tokens out of the prompt's.
    """
    prompt, completion = reported.prompt_tokens or 0, reported.completion_tokens or 0
    if (hidden := (reported.total_tokens or 0) - prompt - completion) <= 0:
        return
    if hidden == getattr(reported.prompt_tokens_details, "cached_tokens", None):
        reported.prompt_tokens = prompt + hidden
    else:
        reported.prompt_tokens, reported.completion_tokens = prompt, completion + hidden


def cost_details(reported: Any) -> dict[str, Any]:
    """The cost in an OpenAI-shaped `usage`, under the keys that pydantic-ai uses in OpenRouter's `provider_details`."""
    fields = reported.model_dump(warnings=False)
    cost, parts, ticks = fields.get("cost"), fields.get("cost_details"), fields.get("cost_in_usd_ticks")
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost")
    elif cost is None and type(ticks) is int and 0 <= ticks <= _MAX_COST_USD * _TICKS_PER_USD:  # xAI
        cost = ticks / _TICKS_PER_USD
    upstream = parts.get("upstream_inference_cost") if isinstance(parts, dict) else None
    return {"cost": cost, "upstream_inference_cost": upstream, "is_byok": fields.get("is_byok")}


def billed_usd(details: Mapping[str, Any] | None) -> float | None:
    """The cost in a response's `provider_details`, or None unless the provider reported all of it.

    If a team uses its own provider key with OpenRouter, `cost` is only OpenRouter's fee. The provider bills the rest.
    """
    details = details or {}
    cost, upstream = _usd(details.get("cost")), _usd(details.get("upstream_inference_cost"))
    is_byok = details.get("is_byok")
    if is_byok is None:
        is_byok = (upstream or 0) > (cost or 0)
    if not is_byok:
        return cost
    return None if upstream is None else _usd(round((cost or 0) + upstream, 12))


def _usd(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= _MAX_COST_USD else None
