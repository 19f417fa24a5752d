"""Finding a worker's own provider keys, which providers may repeat in the errors and replies that the server stores.

JOINED: One streamed request to a pydantic-ai model.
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
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from handrail.ai import request
from handrail.ai.chat_streams import RepairedModel
from handrail.ai.failures import HttpExchange, UnobservedExchange, classify, never_connected
from handrail.ai.reply import read_reply
from handrail.redaction import Redactor, redacted_excerpt
from handrail.wire import Endpoint, Failure, ModelReply, ModelTask, Usage
from handrail.worker.connection import OnText

_SHORTEST = 6
"""A shorter key is a local server's placeholder, such as `none`, and is also an ordinary word."""
_LIKE_A_KEY = re.compile(r"\b(?:sk-|gsk_|xai-|hf_|AIza|(?<=Bearer ))[\w*.~+/=-]{15,}[\w=]")


def keys_in(error: str, model: object) -> list[str]:
    """Not every provider's client shows its key, so whatever has a usual shape counts too."""
    return [*keys_of(model), *dict.fromkeys(_LIKE_A_KEY.findall(error))]


def keys_of(model: object) -> Iterator[str]:
    if isinstance(model, FallbackModel):
        for each in model.models:
            yield from keys_of(each)
    elif isinstance(model, WrapperModel):
        yield from keys_of(model.wrapped)
    else:
        client = getattr(model, "client", None)
        client = getattr(client, "_api_client", client)  # Where Google's library keeps it.
        for name in ("api_key", "auth_token"):
            if isinstance(key := getattr(client, name, None), str) and len(key) >= _SHORTEST:
                yield key


logger = logging.getLogger("handrail.worker")

DEFAULT_SECONDS = 600
MAX_ERROR_CHARS = 2000


class StreamProgress:
    """Follows a reply as it streams, and passes its text on without any key in it."""

    def __init__(self, on_text: OnText, redactor: Redactor) -> None:
        self.redactor = redactor
        self.has_written = False
        """The model has begun its thinking, its text or a call, so a failure from now on is not free."""
        self._on_text = on_text

    def hear(self, event: object) -> None:
        if isinstance(event, PartStartEvent | PartDeltaEvent):
            self.note_writing()
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                self._pass_on(self.redactor.feed(text))

    def note_writing(self) -> None:
        self.has_written = True

    def end(self) -> None:
        self._pass_on(self.redactor.flush())

    def _pass_on(self, text: str) -> None:
        if text:
            self._on_text(text)


async def stream_reply(
    model: Model,
    task: ModelTask,
    endpoint: Endpoint,
    progress: StreamProgress,
    exchange: HttpExchange,
    settings: ModelSettings | None = None,
) -> ModelReply | Failure:
    messages, parameters = request.messages(task, endpoint, model.system), request.parameters(task)
    repaired = RepairedModel(model, exchange, task.max_tokens, progress.note_writing)
    async with model_request_stream(
        repaired, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
    ) as stream:
        async for event in stream:
            progress.hear(event)
    progress.end()
    outcome = read_reply(stream.get(), endpoint, progress.redactor)
    return replace(outcome, began=True) if isinstance(outcome, Failure) else outcome


class ServedModel:
    """A user's own model, with its own key and connections."""

    def __init__(self, model: Model | str) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(f"{model!r} is not a pydantic-ai model, nor the name of one.")
        self._model = infer_model(model)
        self._endpoint = Endpoint(self._model.system, self._model.model_name)

    async def __call__(self, task: ModelTask, on_text: OnText) -> ModelReply | Failure:
        settings = request.settings(task)
        if task.max_tokens is None:
            del settings["max_tokens"]  # Or it would replace the model's own.
        if self._model.system == "anthropic":
            settings = request.with_fitted_thinking(self._model.model_name, settings)
        seconds = task.settings.get("timeout") or DEFAULT_SECONDS
        progress = StreamProgress(on_text, Redactor(*keys_of(self._model)))
        try:
            async with asyncio.timeout(seconds):
                result = await stream_reply(self._model, task, self._endpoint, progress, UnobservedExchange(), settings)
        except TimeoutError:
            return Failure(f"The model didn't finish within {seconds:g} s (model_settings.timeout).", "timeout")
        except Exception as error:
            return failure_of(error, task, self._model, "The model call", has_written=progress.has_written)
        return without_keys(result, self._model) if isinstance(result, Failure) else result


def failure_of(error: Exception, task: ModelTask, model: object, what: str, *, has_written: bool) -> Failure:
    """What the server may store of an error on the user's machine. Call it while the error is being handled."""
    attempts = error.exceptions if isinstance(error, FallbackExceptionGroup) else (error,)
    cause = attempts[-1]
    if (failure := classify(cause, UnobservedExchange(), len(task.tools), has_written=has_written)) is None:
        logger.exception("%s failed in run %s", task.model, task.run_id)
        failure = Failure(f"{what} failed with {type(cause).__name__}: {cause}", "refused", began=has_written)
    if all(map(never_connected, attempts)):
        failure = replace(failure, usage=Usage())
    return without_keys(failure, model)


def without_keys(failure: Failure, model: object) -> Failure:
    keys = keys_in(failure.error[: 2 * MAX_ERROR_CHARS], model)
    return replace(failure, error=redacted_excerpt(failure.error, MAX_ERROR_CHARS, *keys))
