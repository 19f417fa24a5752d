"""A provider's finished stream in Handrail's terms."""

from typing import Any

from msgspec.structs import replace
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.usage import RequestUsage, RunUsage

from handrail.ai import provider_part
from handrail.text import clean, clean_text, read_json
from handrail.wire import Endpoint, Failure, ModelReply, ProposedCall, Usage

_MAX_COUNT = 2**31 - 1


def read_reply(response: ModelResponse, endpoint: Endpoint) -> ModelReply | Failure:
    text = clean_text("".join(part.content for part in response.parts if isinstance(part, TextPart)))
    cut_off = response.finish_reason == "length"
    calls = tuple(
        ProposedCall(clean_text(part.tool_name), _arguments(part, cut_off and part is response.parts[-1]))
        for part in response.parts
        if isinstance(part, ToolCallPart)
    )
    if failure := _unusable(response, said_something=bool(text.strip() or calls)):
        # The counts of a stream that broke off are only those of its beginning.
        return replace(failure, usage=read_usage(response.usage) if response.state == "complete" else None)
    return ModelReply(
        content=text,
        tool_calls=calls or None,
        finish_reason="length" if cut_off else "tool_call" if calls else "stop",
        usage=read_usage(response.usage),
        response_id=clean_text(str(response.provider_response_id or "")[:200]) or None,
        provider_part=provider_part.pack(response.parts, endpoint),
    )


def _unusable(response: ModelResponse, *, said_something: bool) -> Failure | None:
    details = response.provider_details or {}
    reason = details.get("refusal") or details.get("block_reason") or details.get("finish_reason") or "no reason given"
    if response.finish_reason == "content_filter":
        return None if said_something else Failure(f"The provider declined to answer: {reason}", "refused")
    if response.state != "complete":
        return Failure("The provider's stream ended before the reply did.", "transport" if response.parts else "empty")
    if response.finish_reason == "error" or reason == "error":
        return Failure(f"The provider gave up on its reply: {reason}", "empty")
    if said_something:
        return None
    if response.finish_reason == "length":
        return Failure("The model ran out of tokens before it answered. Raise model_settings.max_tokens.", "empty")
    return Failure(f"The model's reply has neither text nor a tool call (finish reason: {reason}).", "empty")


def _arguments(call: ToolCallPart, cut_off: bool) -> Any:
    """The arguments as an object, or else as the model wrote them, so that the engine can tell it what is wrong."""
    if isinstance(call.args, dict):
        return clean(call.args)
    written = call.args or ""
    if not written.strip():
        return written if cut_off else {}  # A call that was cut off before its arguments must not run without them.
    try:
        arguments = read_json(written)
    except ValueError:
        return clean_text(written)
    return arguments if isinstance(arguments, dict) else clean_text(written)


def read_usage(usage: RequestUsage | RunUsage) -> Usage | None:
    """None when the provider counted nothing, which is not the same as a call that cost nothing."""
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    return Usage(*(min(max(int(count), 0), _MAX_COUNT) for count in counts)) if any(counts) else None
