"""The adapter for Gemini and Claude on Google's Vertex AI.

Both libraries look for credentials on the machine unless they are given a key or a token, so they always get one.
`access_tokens` has already exchanged a service account's key file for a token.
"""

import httpx2
from anthropic import AsyncAnthropicVertex
from google.genai import Client
from google.oauth2.credentials import Credentials
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google_cloud import GoogleCloudProvider
from pydantic_ai.settings import ModelSettings

from handrail.providers import clouds
from handrail.wire import Endpoint
from handrail_server.workers.hosted.models.providers import anthropic, google

_ANTHROPIC_VERSION = {"anthropic_version": "vertex-2023-10-16"}
"""Vertex AI's documentation requires this value. Anthropic's library would send the version of its own API."""


def build(endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
    root = clouds.root_of(endpoint.base_url or clouds.vertex_url(endpoint.region))
    region = endpoint.region or clouds.VERTEX_DEFAULT_REGION
    if clouds.is_claude(endpoint.model_id):
        if not (endpoint.is_access_token and endpoint.project):
            raise UserError("Claude on Vertex AI needs a service account's key file as the model's credential.")
        claude = AsyncAnthropicVertex(
            access_token=endpoint.api_key,
            project_id=endpoint.project,
            region=region,
            base_url=f"{root}/v1",
            http_client=http,
            max_retries=0,
            timeout=None,
        )
        return anthropic.model(endpoint.model_id, claude, settings | {"extra_body": _ANTHROPIC_VERSION})
    if endpoint.project is None and region != clouds.VERTEX_DEFAULT_REGION:
        raise UserError("An API key works in a region only if the model has a `project`.")
    gemini = Client(
        vertexai=True,
        api_key=None if endpoint.is_access_token else endpoint.api_key,
        credentials=Credentials(endpoint.api_key) if endpoint.is_access_token else None,  # type: ignore[no-untyped-call]
        project=endpoint.project,
        location=region if endpoint.project else None,  # With neither, the key's own project is used (express mode).
        http_options=google.http_options(root, "v1beta1", http),
    )
    return GoogleModel(endpoint.model_id, provider=GoogleCloudProvider(client=gemini), settings=settings)
