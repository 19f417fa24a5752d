"""Makes one streamed request to a pydantic-ai model.

Providers may repeat the API key in errors and replies, which the server stores. So keys are removed from both.
"""

import asyncio
import logging
import re
from collections.abc import Iterator

from msgspec.structs import replace
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from handrail.ai import request
from handrail.ai.chat_streams import RepairedModel
from handrail.ai.failures import HttpExchange, UnobservedExchange, classify, never_connected
from handrail.ai.file_contents import load_contents
from handrail.ai.prompt_caching import cache_settings, underlying_models
from handrail.ai.reply import read_reply
from handrail.redaction import Redactor, redacted_excerpt
from handrail.wire import DEFAULT_MODEL_TIMEOUT_SECONDS, Endpoint, Failure, ModelReply, ModelTask, Usage
from handrail.worker.connection import OnText

logger = logging.getLogger("handrail.worker")

_MIN_KEY_CHARS = 6
"""A shorter key is a placeholder for a local server, such as `none`, and may be an ordinary word."""
_LIKE_A_KEY = re.compile(r"\b(?:sk-|gsk_|xai-|hf_|AIza|(?<=Bearer ))[\w*.~+/=-]{15,}[\w=]")
_MAX_ERROR_CHARS = 2000


class StreamProgress:
    """Follows a reply as it streams, and passes its text to `on_text` with any API key removed."""

    def __init__(self, on_text: OnText, redactor: Redactor) -> None:
        self.redactor = redactor
        self.has_written = False
        """True once the model has begun its thinking, its text or a call. A later failure is not free."""
        self._on_text = on_text

    def on_event(self, event: object) -> None:
        if isinstance(event, PartStartEvent | PartDeltaEvent):
            self.note_writing()
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                self._emit(self.redactor.feed(text))

    def note_writing(self) -> None:
        self.has_written = True

    def end(self) -> None:
        self._emit(self.redactor.flush())

    def _emit(self, text: str) -> None:
        if text:
            self._on_text(text)


async def stream_reply(
    model: Model,
    task: ModelTask,
    tools: list[ToolDefinition],
    endpoint: Endpoint,
    progress: StreamProgress,
    exchange: HttpExchange,
    settings: ModelSettings | None = None,
) -> ModelReply | Failure:
    """Sends the task to the model and reads the whole reply. The provider's errors are raised, not returned.

    Without `settings`, the model must have been built with the task's settings and with the profile of its server.
    """
    settings = settings or cache_settings(model, task, trusts_profile=True)
    contents = await load_contents(task)
    in_results = not contents or request.takes_pictures_in_results(model)
    messages = request.messages(task, endpoint, model.system, contents, pictures_in_results=in_results)
    parameters = request.parameters(task, tools, model)
    repaired = RepairedModel(model, exchange, task.max_tokens, progress.note_writing)
    async with model_request_stream(
        repaired, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
    ) as stream:
        async for event in stream:
            progress.on_event(event)
    progress.end()
    outcome = read_reply(stream.get(), endpoint, progress.redactor)
    return replace(outcome, began=True) if isinstance(outcome, Failure) else outcome


class ServedModel:
    """Serves model tasks with a user's own model, which has its own key and connections."""

    def __init__(self, model: Model | str) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(f"{model!r} is not a pydantic-ai model, nor the name of one.")
        self._model = infer_model(model)
        self._endpoint = Endpoint(self._model.system, self._model.model_name)

    async def __call__(self, task: ModelTask, on_text: OnText) -> ModelReply | Failure:
        settings = request.settings(task) | cache_settings(self._model, task, trusts_profile=False)
        if task.max_tokens is None:
            del settings["max_tokens"]  # A None would override the model's own setting.
        if self._model.system == "anthropic":
            settings = request.with_fitted_thinking(self._model.model_name, settings)
        if (headers := _headers_of_claude(self._model)) is not None:
            settings = request.with_sampling_api_version(settings, headers)
        seconds = task.settings.get("timeout") or DEFAULT_MODEL_TIMEOUT_SECONDS
        progress = StreamProgress(on_text, Redactor(*api_keys_of(self._model)))
        try:
            async with asyncio.timeout(seconds):
                tools, exchange = request.tool_definitions(task.tools), UnobservedExchange()
                result = await stream_reply(self._model, task, tools, self._endpoint, progress, exchange, settings)
        except TimeoutError:
            return Failure(f"The model didn't finish within {seconds:g} s (model_settings.timeout).", "timeout")
        except Exception as error:
            return failure_for(error, task, self._model, "The model call", has_written=progress.has_written)
        return without_api_keys(result, self._model) if isinstance(result, Failure) else result


def _headers_of_claude(model: Model) -> dict[str, str] | None:
    """The `extra_headers` that the owner of a Claude model gave it. A request's headers would replace them.

    None if the model is not Claude, or falls back between models with different headers, which may hold their keys.
    """
    models = list(underlying_models(model))
    first, *others = ((each.settings or {}).get("extra_headers") or {} for each in models)
    has_claude = any(request.has_api_version_header(getattr(each, "client", None)) for each in models)
    return first if has_claude and all(headers == first for headers in others) else None


def failure_for(error: Exception, task: ModelTask, model: object, subject: str, *, has_written: bool) -> Failure:
    """The failure to send to the server for an exception. Call it in the `except` block, so a traceback is logged."""
    attempts = error.exceptions if isinstance(error, FallbackExceptionGroup) else (error,)
    cause = attempts[-1]
    if (failure := classify(cause, UnobservedExchange(), len(task.tools), has_written=has_written)) is None:
        logger.exception("%s failed in run %s", task.model, task.run_id)
        failure = Failure(f"{subject} failed with {type(cause).__name__}: {cause}", "refused", began=has_written)
    if all(map(never_connected, attempts)):
        failure = replace(failure, usage=Usage())
    return without_api_keys(failure, model)


def without_api_keys(failure: Failure, model: object) -> Failure:
    # Not every provider's client exposes its key, so anything that looks like a key is removed too.
    lookalikes = _LIKE_A_KEY.findall(failure.error[: 2 * _MAX_ERROR_CHARS])
    keys = dict.fromkeys([*api_keys_of(model), *lookalikes])
    return replace(failure, error=redacted_excerpt(failure.error, _MAX_ERROR_CHARS, *keys))


def api_keys_of(model: object) -> Iterator[str]:
    """The API keys of a model's client, including those of wrapped and fallback models."""
    for each in underlying_models(model) if isinstance(model, Model) else [model]:
        client = getattr(each, "client", None)
        client = getattr(client, "_api_client", client)  # Google's library keeps the key in this inner client.
        for name in ("api_key", "auth_token"):
            if isinstance(key := getattr(client, name, None), str) and len(key) >= _MIN_KEY_CHARS:
                yield key
