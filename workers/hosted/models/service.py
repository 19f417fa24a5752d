"""Serves model tasks. Each is one attempt under a deadline, and the API key is redacted from any error."""

import asyncio
import importlib
import logging
import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from handrail.providers import MODEL_PROVIDERS, SCRIPTED
from handrail.providers.clouds import VERTEX
from handrail.providers.service_accounts import is_key_file
from handrail.redaction import redact, redacted_excerpt
from handrail.wire import (
    DEFAULT_MODEL_TIMEOUT_SECONDS,
    Endpoint,
    Failure,
    ModelLimits,
    ModelReply,
    ModelTask,
    unsent_failure,
)
from handrail.worker.connection import OnText
from handrail_server.workers.hosted.config import BadSetting
from handrail_server.workers.hosted.lazy_loader import LazyLoader
from handrail_server.workers.hosted.models import scripted
from handrail_server.workers.hosted.models.fair_queue import FairQueue

if TYPE_CHECKING:
    from handrail_server.workers.hosted.models.access_tokens import AccessTokens
    from handrail_server.workers.hosted.models.model_pool import ModelPool
    from handrail_server.workers.hosted.models.providers import Adapter

logger = logging.getLogger("handrail.hosted")

DEFAULT_MAX_TOKENS = 4096
MAX_ERROR_CHARS = 2000


class ModelService:
    def __init__(self, loader: LazyLoader) -> None:
        self._loader = loader
        self._adapters: dict[str, Adapter] = {}
        self._pool: ModelPool | None = None
        self._queue = FairQueue()
        self._tokens: AccessTokens | None = None

    async def serve_model(self, task: ModelTask, on_text: OnText) -> ModelReply | Failure:
        if (endpoint := task.endpoint) is None:
            return unsent_failure(f"The hosted worker serves only vault models, and {task.model!r} is not one.")
        endpoint = replace(endpoint, api_key=(endpoint.api_key or "").strip() or None)
        if is_key_file(endpoint.api_key):
            if isinstance(signed_in := await self._sign_in(endpoint), Failure):
                return signed_in
            endpoint = signed_in  # From here on, the secret to send and to redact is the access token.
        task = replace(task, max_tokens=task.max_tokens or endpoint.output_tokens or DEFAULT_MAX_TOKENS)
        seconds = task.settings.get("timeout") or DEFAULT_MODEL_TIMEOUT_SECONDS
        await self._queue.wait_for_turn(task.tenant)
        try:
            async with asyncio.timeout(seconds):
                result = await self._attempt(task, endpoint, on_text)
        except TimeoutError:
            result = Failure(f"The model didn't finish within {seconds:g} s (model_settings.timeout).", "timeout")
        except BadSetting as setting:
            result = unsent_failure(str(setting))
        except Exception as error:
            # If this escaped, the connection would log it and report it without redacting the key.
            logger.error("Task %s failed\n%s", task.task_id, redact(traceback.format_exc()[-20_000:], endpoint.api_key))
            result = Failure(f"The model call failed with {type(error).__name__}: {error}", "refused")
        if isinstance(result, Failure):
            if result.http_status == 401 and endpoint.is_access_token and self._tokens:
                self._tokens.forget(endpoint.api_key)
            return replace(result, error=redacted_excerpt(result.error, MAX_ERROR_CHARS, endpoint.api_key))
        return result

    def preload(self, providers: Iterable[str]) -> None:
        """Import these providers' adapters in the background."""
        for name in providers:
            if (provider := MODEL_PROVIDERS.get(name)) and provider.adapter:
                self._loader.thread.submit(self._load_adapter, provider.adapter)

    async def _sign_in(self, endpoint: Endpoint) -> Endpoint | Failure:
        if endpoint.provider != VERTEX:
            return unsent_failure("The credential is a key file, which only the provider 'vertex' takes.")
        try:
            outbound = await self._loader.load("models.access_tokens")
        except BadSetting as setting:
            return unsent_failure(str(setting))
        from handrail_server.workers.hosted.models.access_tokens import AccessTokens

        self._tokens = self._tokens or AccessTokens(outbound)
        return await self._tokens.sign_in(endpoint)

    async def _attempt(self, task: ModelTask, endpoint: Endpoint, on_text: OnText) -> ModelReply | Failure:
        if task.purpose == "limits":
            return await self._limits(endpoint)
        if (provider := MODEL_PROVIDERS.get(endpoint.provider)) is None:
            known = ", ".join(MODEL_PROVIDERS)
            return unsent_failure(f"There is no provider {endpoint.provider!r}. The providers are {known}.")
        if provider.adapter is None:  # Only the scripted provider has no adapter.
            return await scripted.play(task, endpoint.script or [], on_text)
        if provider.needs_url and not endpoint.base_url:
            return unsent_failure(f"An {endpoint.provider} model needs a base_url.")
        if provider.adapter not in self._adapters:
            await asyncio.get_running_loop().run_in_executor(self._loader.thread, self._load_adapter, provider.adapter)
            # Queue again, or all the calls that waited for the import would start together.
            await self._queue.wait_for_turn(task.tenant)
        outbound = await self._loader.load("models.call")
        from handrail_server.workers.hosted.models.call import call_model
        from handrail_server.workers.hosted.models.model_pool import ModelPool

        self._pool = self._pool or ModelPool(outbound)
        return await call_model(task, endpoint, self._adapters[provider.adapter], self._pool, on_text)

    async def _limits(self, endpoint: Endpoint) -> ModelReply | Failure:
        if endpoint.provider == SCRIPTED or not endpoint.base_url:
            return ModelReply(limits=ModelLimits())
        outbound = await self._loader.load("models.token_limits")
        from handrail_server.workers.hosted.models.token_limits import fetch_limits

        return await fetch_limits(endpoint, outbound)

    def _load_adapter(self, name: str) -> None:
        """Import an adapter and its library. This runs on the loader's thread."""
        if name in self._adapters:
            return
        outbound = self._loader.load_now("models.call")
        from handrail_server.workers.hosted.models.call import NO_KEY

        adapter: Adapter = importlib.import_module(f"handrail_server.workers.hosted.models.providers.{name}")
        # The libraries delay some imports until a model is built. Building a model sends no request.
        adapter.build(Endpoint(name, "warm-up", "https://warm-up.invalid", NO_KEY), {}, outbound.client(max_bytes=0))
        self._adapters[name] = adapter
