"""OpenAI, and the servers that speak its chat completions."""

import httpx2
from openai import AsyncOpenAI
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings, merge_model_settings

from handrail.wire import Endpoint

URL = "https://api.openai.com/v1"


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    client = AsyncOpenAI(
        api_key=endpoint.api_key, base_url=endpoint.base_url or URL, http_client=http, max_retries=0, timeout=None
    )
    provider = OpenAIProvider(openai_client=client)
    known = provider.model_profile(endpoint.model_id) or {}
    if endpoint.provider == "openai" and known.get("openai_chat_function_tools_require_reasoning_off"):
        # These models reason and call tools together only over the Responses API, which by default keeps a copy.
        unstored = merge_model_settings(settings, OpenAIResponsesModelSettings(openai_store=False))
        return OpenAIResponsesModel(endpoint.model_id, provider=provider, settings=unstored)
    # Without this, a stream that ends early passes for a whole reply.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    if endpoint.provider == "openai-compatible":
        profile["openai_chat_function_tools_require_reasoning_off"] = False  # That is for the server to say.
        profile["supports_thinking"] = True  # The name tells nothing, so an agent that sets `thinking` is believed.
        # Older servers know only max_tokens, which OpenAI's reasoning models refuse, also behind a gateway.
        profile["openai_chat_supports_max_completion_tokens"] = bool(known.get("openai_supports_reasoning"))
        # Or `<|im_start|>system` in a tool's result would open a real system turn on many servers.
        profile["may_tokenize_special_tokens_in_content"] = True
    return OpenAIChatModel(endpoint.model_id, provider=provider, profile=profile, settings=settings)
