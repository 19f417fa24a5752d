"""One streamed request to a real provider."""

from msgspec.structs import replace
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from handrail.connection import OnText
from handrail.wire import MIB, Endpoint, Failure, ModelReply, ModelTask
from workers.hosted.models import request
from workers.hosted.models.failures import classify
from workers.hosted.models.providers import Provider
from workers.hosted.models.reply import read_reply
from workers.hosted.outbound import Outbound

NO_KEY = "no-key"
"""Sent for a keyless model, because the libraries go looking for a key when they are given none."""

BYTES_PER_TOKEN = 1024
"""A stream wraps each token in a few hundred bytes of JSON."""
MAX_REPLY_BYTES = 64 * MIB


async def call_model(
    task: ModelTask, endpoint: Endpoint, provider: Provider, outbound: Outbound, on_text: OnText
) -> ModelReply | Failure:
    key = endpoint.api_key or NO_KEY
    if not (key.isascii() and key.isprintable()):
        return Failure(
            "The credential holds a line break or another character that no key has. Enter it again.", "refused"
        )
    if endpoint.provider == "openai-compatible" and not endpoint.base_url:
        return Failure("An openai-compatible model needs a base_url.", "refused")
    # Whatever holds the key is built for this call and dropped after it. Only the connections are shared.
    http = outbound.client(max_bytes=min(MIB + BYTES_PER_TOKEN * (task.max_tokens or 0), MAX_REPLY_BYTES))
    try:
        model = provider.build(replace(endpoint, api_key=key), request.settings(task), http)
        messages = request.messages(task, endpoint, model.system)
        parameters = request.parameters(task)
        async with model_request_stream(
            model, messages, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for event in stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        on_text(text)
        return read_reply(stream.get(), endpoint)
    except Exception as error:
        if failure := classify(error, http.exchange, len(task.tools)):
            return failure
        raise
