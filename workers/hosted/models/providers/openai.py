"""OpenAI's chat completions and responses."""

import re
from typing import Any

import httpx2
from openai import AsyncOpenAI
from openai.types.responses import Response
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings, merge_model_settings

from handrail.ai.usage import cost_details
from handrail.wire import Endpoint

URL = "https://api.openai.com/v1"

_RESPONSES_ONLY = re.compile(r"(^|-)(pro|codex|deep-research|computer-use)(-|$)")
"""The families that chat completions doesn't serve, such as gpt-5-pro, o3-pro and gpt-5.1-codex-max."""


def client(endpoint: Endpoint, http: httpx2.AsyncClient) -> AsyncOpenAI:
    return AsyncOpenAI(
        api_key=endpoint.api_key, base_url=endpoint.base_url or URL, http_client=http, max_retries=0, timeout=None
    )


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    provider = OpenAIProvider(openai_client=client(endpoint, http))
    if (endpoint.api or _usual_api(endpoint.model_id, provider)) == "responses":
        return responses_model(endpoint.model_id, provider, settings)
    return OpenAIChatModel(endpoint.model_id, provider=provider, settings=settings)


def responses_model(
    model_id: str, provider: OpenAIProvider, settings: ModelSettings, profile: OpenAIModelProfile | None = None
) -> Model:
    """By default this API keeps a copy of each reply."""
    unstored = merge_model_settings(settings, OpenAIResponsesModelSettings(openai_store=False))
    return _ResponsesModel(model_id, provider=provider, profile=profile, settings=unstored)


def _usual_api(model_id: str, provider: OpenAIProvider) -> str:
    """Some models that chat completions does serve can't reason and call tools together there."""
    cannot_do_both = (provider.model_profile(model_id) or {}).get("openai_chat_function_tools_require_reasoning_off")
    is_openais = re.match(r"gpt-|o\d|codex|computer-use", model_id)  # A gateway may serve gemini-2.5-pro here.
    return "responses" if cannot_do_both or (is_openais and _RESPONSES_ONLY.search(model_id)) else "chat"


class _ResponsesModel(OpenAIResponsesModel):
    def _process_provider_details(self, response: Response) -> dict[str, Any]:
        """The library overlooks a reported cost, and a reply that is `incomplete` for no given reason."""
        return {"finish_reason": response.status} | (cost_details(response.usage) if response.usage else {})
