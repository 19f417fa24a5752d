"""One streamed request to a pydantic-ai model."""

import asyncio
import logging

from msgspec.structs import replace
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, infer_model
from pydantic_ai.settings import ModelSettings

from handrail.ai import request
from handrail.ai.failures import Unseen, classify, never_connected
from handrail.ai.keys import keys_in
from handrail.ai.reply import read_reply
from handrail.connection import OnText
from handrail.redaction import excerpt
from handrail.wire import Endpoint, Failure, ModelReply, ModelTask, Usage

logger = logging.getLogger("handrail.worker")

DEFAULT_SECONDS = 600
MAX_ERROR_CHARS = 2000


async def stream_reply(
    model: Model, task: ModelTask, endpoint: Endpoint, on_text: OnText, settings: ModelSettings | None = None
) -> ModelReply | Failure:
    messages, parameters = request.messages(task, endpoint, model.system), request.parameters(task)
    async with model_request_stream(
        model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
    ) as stream:
        async for event in stream:
            pass_on_text(event, on_text)
    outcome = read_reply(stream.get(), endpoint)
    return replace(outcome, began=True) if isinstance(outcome, Failure) else outcome


def pass_on_text(event: object, on_text: OnText) -> None:
    match event:
        case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if (
            text
        ):
            on_text(text)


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
        seconds = task.settings.get("timeout") or DEFAULT_SECONDS
        began = False

        def note(text: str) -> None:
            nonlocal began
            began = True
            on_text(text)

        try:
            async with asyncio.timeout(seconds):
                return await stream_reply(self._model, task, self._endpoint, note, settings)
        except TimeoutError:
            return Failure(f"The model didn't finish within {seconds:g} s (model_settings.timeout).", "timeout")
        except Exception as error:
            return replace(failure_of(error, task, self._model, "The model call"), began=began)


def failure_of(error: Exception, task: ModelTask, model: object, what: str) -> Failure:
    """What the server may store of an error on the user's machine. Call it while the error is being handled."""
    attempts = error.exceptions if isinstance(error, FallbackExceptionGroup) else (error,)
    cause = attempts[-1]
    if (failure := classify(cause, Unseen(), len(task.tools))) is None:
        logger.exception("%s failed in run %s", task.model, task.run_id)
        failure = Failure(f"{what} failed with {type(cause).__name__}: {cause}", "refused")
    usage = Usage() if all(map(never_connected, attempts)) else None
    keys = keys_in(failure.error[: 2 * MAX_ERROR_CHARS], model)
    return replace(failure, error=excerpt(failure.error, MAX_ERROR_CHARS, *keys), usage=usage)
