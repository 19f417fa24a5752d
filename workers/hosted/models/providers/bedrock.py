"""The adapter for Amazon Bedrock's Anthropic-shaped and OpenAI-shaped APIs, which take a Bedrock API key.

It doesn't use boto3, which would make its own connections and look for credentials on the machine.
"""

import re
from typing import cast
from urllib.parse import urlsplit

import httpx2
from anthropic import AsyncAnthropicBedrockMantle
from msgspec.structs import replace
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.bedrock_mantle import bedrock_mantle_model_profile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings

from handrail.providers import clouds
from handrail.wire import Endpoint
from handrail_server.workers.hosted.models.providers import anthropic, compatible, openai

_VERSIONED_ID = re.compile(r"-v\d+(:\d+)?$")


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    model_id = endpoint.model_id
    url = (endpoint.base_url or clouds.bedrock_url(endpoint.region, model_id)).rstrip("/")
    if clouds.is_claude(model_id):
        return anthropic.model(model_id, _anthropic_client(endpoint, url, http), settings)
    gpt = clouds.BEDROCK_GPT.search(model_id)
    if not url.endswith("/v1"):  # Bedrock chooses the path model by model, so a `base_url` may name it.
        is_runtime = clouds.is_on_bedrock_runtime(model_id) or "bedrock-runtime" in urlsplit(url).netloc
        url = clouds.root_of(url) + ("/openai/v1" if gpt or is_runtime else "/v1")
    endpoint = replace(endpoint, base_url=url)
    if gpt is None:
        return compatible.build(endpoint, settings, http)
    provider = OpenAIProvider(openai_client=openai.client(endpoint, http))
    profile = cast(OpenAIModelProfile, bedrock_mantle_model_profile(gpt[0]))
    if endpoint.api == "chat":
        return OpenAIChatModel(model_id, provider=provider, profile=profile, settings=settings)
    return openai.responses_model(model_id, provider, settings, profile)


def _anthropic_client(endpoint: Endpoint, url: str, http: httpx2.AsyncClient) -> AsyncAnthropicBedrockMantle:
    headers = {"x-api-key": endpoint.api_key or ""}
    if _VERSIONED_ID.search(endpoint.model_id):
        headers["anthropic-version"] = "2023-06-01"  # These older models reject the library's default version.
    return AsyncAnthropicBedrockMantle(
        skip_auth=True,  # So the library looks for no credentials of its own.
        default_headers=headers,
        base_url=f"{clouds.root_of(url)}/anthropic",
        http_client=http,
        max_retries=0,
        timeout=None,
    )
