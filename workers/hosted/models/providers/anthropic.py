"""Anthropic's messages."""

import httpx2
from anthropic import AsyncAnthropic
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP, anthropic_model_profile
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.settings import ModelSettings, merge_model_settings

from handrail.wire import Endpoint

URL = "https://api.anthropic.com"
MIN_THINKING_TOKENS = 1024


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    client = AsyncAnthropic(
        api_key=endpoint.api_key, base_url=endpoint.base_url or URL, http_client=http, max_retries=0, timeout=None
    )
    _ = client.beta.messages  # Imported on first use, which this brings forward to the warm-up.
    provider = AnthropicProvider(anthropic_client=client)
    return AnthropicModel(endpoint.model_id, provider=provider, settings=_fit_thinking(endpoint.model_id, settings))


def _fit_thinking(model_id: str, settings: ModelSettings) -> ModelSettings | None:
    """Older models think on a budget. They refuse one that is not below max_tokens, and the answer needs room too."""
    level = settings.get("thinking")
    if not level or (anthropic_model_profile(model_id) or {}).get("anthropic_supports_adaptive_thinking"):
        return settings
    if ANTHROPIC_THINKING_BUDGET_MAP[level] <= settings["max_tokens"] * 3 // 4:
        return settings
    if settings["max_tokens"] <= MIN_THINKING_TOKENS:  # No budget is small enough.
        return merge_model_settings(settings, ModelSettings(thinking=False))
    budget = max(settings["max_tokens"] // 2, MIN_THINKING_TOKENS)
    fitted = AnthropicModelSettings(anthropic_thinking={"type": "enabled", "budget_tokens": budget})
    return merge_model_settings(settings, fitted)
