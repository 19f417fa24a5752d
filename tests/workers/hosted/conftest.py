import asyncio
import functools

import httpx2
import pytest
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from handrail.ai.models import ServedModel
from handrail.wire import Endpoint, ModelTask, UserMessage
from handrail_server.workers.hosted import outbound
from handrail_server.workers.hosted.config import NetworkConfig
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.models.service import ModelService
from tests.support.provider import MockProvider

KEY = "sk-acme-Zq8/4xT+w9=LmN3pVr7Ks2Yd"

MODELS = {
    "openai": ("openai", "gpt-4o"),
    "openai-responses": ("openai", "gpt-5.6-sol"),
    "openai-compatible": ("openai-compatible", "local-model"),
    "anthropic": ("anthropic", "claude-sonnet-4-6"),
    "google": ("google", "gemini-3.5-flash-lite"),
}

CLOUD_MODELS = {
    "azure-responses": ("azure", "gpt-5.6-sol"),
    "azure-chat": ("azure", "DeepSeek-V3.2"),
    "azure-dated": ("azure", "gpt-4o"),
    "azure-claude": ("azure", "claude-sonnet-4-6"),
    "bedrock-claude": ("bedrock", "us.anthropic.claude-sonnet-4-6"),
    "bedrock-responses": ("bedrock", "openai.gpt-5.6-sol"),
    "bedrock-chat": ("bedrock", "qwen.qwen3-vl-235b-a22b"),
    "vertex-gemini": ("vertex", "gemini-3.5-flash-lite"),
    "vertex-claude": ("vertex", "claude-sonnet-4-6"),
}
MODELS |= CLOUD_MODELS
_CLOUD_SETTINGS = {
    "azure-dated": {"api_version": "2024-10-21"},
    # As after signing in. test_service_accounts.py starts from the key file.
    "vertex-claude": {"project": "acme-prod", "is_access_token": True},
}

every_provider = pytest.mark.parametrize("kind", MODELS)

_tls_context = functools.cache(outbound._tls_context)
"""Cached, because loading the system's CA certificates takes longer than most of these tests."""


class Hosted:
    """The worker's model service, on an event loop that lasts for the whole test."""

    def __init__(self, provider, run, network):
        self.provider = provider
        self.run = run
        self.loader = LazyLoader(network)
        self.service = ModelService(self.loader)
        self.streamed = []

    def task(self, kind="openai-compatible", *, endpoint=(), **changes):
        provider, model_id = MODELS.get(kind, (kind, kind))
        usual = {"provider": provider, "model_id": model_id, "base_url": self.provider.url, "api_key": KEY}
        if kind in CLOUD_MODELS:
            usual |= {"base_url": f"{self.provider.url}/{provider}", **_CLOUD_SETTINGS.get(kind, {})}
        task = {"task_id": "t1", "model": "main", "system_prompt": "", "tools": (), "messages": [UserMessage("Hi")]}
        return ModelTask(**task | changes, endpoint=Endpoint(**usual | dict(endpoint)))

    def start(self, *kind, **changes):
        return self.service.serve_model(self.task(*kind, **changes), self.streamed.append)

    def call(self, *kind, **changes):
        return self.run(self.start(*kind, **changes))


def own_model(provider):
    """A user's own model, as `worker.model` and a served agent take one."""
    http = httpx2.AsyncClient(trust_env=False, verify=False)
    client = AsyncOpenAI(base_url=provider.url, api_key=KEY, max_retries=0, http_client=http)
    return OpenAIChatModel("local-model", provider=OpenAIProvider(openai_client=client))


class Served(Hosted):
    """The same calls, made by `worker.model` on a user's machine."""

    def start(self, **changes):
        return self._serve(self.task(**changes))

    async def _serve(self, task):
        model = own_model(self.provider)
        async with model.client:
            return await ServedModel(model)(task, self.streamed.append)


@pytest.fixture
def provider():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def hosted_with(provider, monkeypatch):
    """Makes a worker with the given network settings."""
    monkeypatch.setattr(outbound, "_tls_context", _tls_context)
    made = []
    with asyncio.Runner() as runner:

        def make(**network):
            made.append(Hosted(provider, runner.run, NetworkConfig(**network)))
            return made[-1]

        yield make
        for hosted in made:
            runner.run(hosted.loader.aclose())


@pytest.fixture
def hosted(hosted_with):
    return hosted_with(allow_private=True)


@pytest.fixture(params=["hosted", "served"])
def either(request, hosted):
    """A Chat Completions server, called by the hosted worker and by a user's own worker."""
    return hosted if request.param == "hosted" else Served(hosted.provider, hosted.run, NetworkConfig())
