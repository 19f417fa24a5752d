"""Special handling for OpenRouter, which the `compatible` adapter uses when a model's URL is on that domain.

OpenRouter returns signed thinking in `reasoning_details`. Gemini rejects a tool call that is sent back without it.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeGuard

from openai import APIError, AsyncOpenAI
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelMessage, ModelResponse, ThinkingPart
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.openrouter import OpenRouterModel, OpenRouterStreamedResponse
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openrouter import OpenRouterProvider
from pydantic_ai.settings import ModelSettings

DOMAIN = "openrouter.ai"


def model(model_id: str, client: AsyncOpenAI, profile: OpenAIModelProfile, settings: ModelSettings) -> Model:
    return _Model(model_id, provider=OpenRouterProvider(openai_client=client), profile=profile, settings=settings)


class _Stream(OpenRouterStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[Any]:
        try:
            async for chunk in super().validate_chunks():  # type: ignore[no-untyped-call]
                yield chunk
        except ModelHTTPError as error:
            if isinstance(error.__cause__, APIError):
                # pydantic-ai keeps only the message, but the real reason is usually elsewhere in the body.
                error.body = error.__cause__.body
            raise


class _Model(OpenRouterModel):
    @property
    def streamed_response_cls(self) -> type[OpenRouterStreamedResponse]:
        return _Stream

    def request_stream(  # type: ignore[override]  # A decorator changes the base method's type.
        self, messages: list[ModelMessage], *arguments: Any, **named: Any
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        for message in messages:
            if isinstance(message, ModelResponse) and (calls := message.tool_calls):
                for part in filter(_is_gemini_signature, message.parts):
                    # The signature refers to the turn's first call by id, and Handrail has replaced that id.
                    part.id = calls[0].tool_call_id
        return super().request_stream(messages, *arguments, **named)


def _is_gemini_signature(part: object) -> TypeGuard[ThinkingPart]:
    details = (part.provider_details or {}) if isinstance(part, ThinkingPart) else {}
    return (details.get("type"), details.get("format")) == ("reasoning.encrypted", "google-gemini-v1")
