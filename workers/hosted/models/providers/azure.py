"""The adapter for Azure OpenAI and Microsoft Foundry: `/openai/v1`, the dated API versions, and Claude."""

import httpx2
from anthropic import AsyncAnthropicFoundry
from openai import AsyncAzureOpenAI, AsyncOpenAI
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.azure import AzureProvider
from pydantic_ai.settings import ModelSettings

from handrail.providers import clouds
from handrail.wire import Endpoint
from handrail_server.workers.hosted.models.providers import anthropic, openai


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    root, model_id = clouds.root_of(endpoint.base_url or ""), endpoint.model_id
    if endpoint.deployment:
        # Azure wants the deployment as the `model`, but pydantic-ai needs the model's own name to know what it accepts.
        settings = settings | {"extra_body": {"model": endpoint.deployment}}
    if clouds.is_claude(model_id):
        foundry = AsyncAnthropicFoundry(
            api_key=endpoint.api_key, base_url=f"{root}/anthropic", http_client=http, max_retries=0, timeout=None
        )
        return anthropic.model(model_id, foundry, settings)
    provider = AzureProvider(openai_client=_client(endpoint, root, http))  # type: ignore[call-overload]  # It takes both.
    is_preferred = clouds.azure_prefers_responses(model_id, endpoint.api_version)
    if (endpoint.api or ("responses" if is_preferred else openai.default_api(model_id, provider))) == "responses":
        return openai.responses_model(model_id, provider, settings)
    return OpenAIChatModel(model_id, provider=provider, settings=settings)


def _client(endpoint: Endpoint, root: str, http: httpx2.AsyncClient) -> AsyncOpenAI:
    if endpoint.api_version is None:
        return _V1Client(
            api_key=endpoint.api_key, base_url=f"{root}/openai/v1", http_client=http, max_retries=0, timeout=None
        )
    return AsyncAzureOpenAI(
        api_key=endpoint.api_key,
        azure_endpoint=root,
        azure_deployment=endpoint.deployment or endpoint.model_id,
        api_version=endpoint.api_version,
        http_client=http,
        max_retries=0,
        timeout=None,
    )


class _V1Client(AsyncOpenAI):
    """Sends the key as `api-key`. Azure also takes it as a bearer token, but an API Management gateway doesn't."""

    async def _prepare_request(self, request: httpx2.Request) -> None:
        request.headers.pop("Authorization", None)
        request.headers["api-key"] = self.api_key
