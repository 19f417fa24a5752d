"""Converts a finished pydantic-ai response into a `ModelReply` or a `Failure`.

A reply is accepted only if its finish reason is known to mean that it is complete, or that it ran out of tokens.
"""

import dataclasses
import re
from typing import Any, Literal

from msgspec.structs import replace
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

from handrail.ai import provider_part
from handrail.ai.request import may_use_chat_template
from handrail.ai.usage import billed_usd, read_usage
from handrail.redaction import Redactor
from handrail.text import clean_json, clean_text, may_have_long_numbers, read_json
from handrail.wire import Endpoint, Failure, ModelReply, ProposedCall

_END_OF_THINKING = "</think>"
_TAG_ENDS_THINKING = re.compile(
    r"(^|\n)</think>|[^\s`*\"']</think>\n|[.!?\u3002]</think>\s*[\w{\[#]|[a-z]</think>[A-Z]"
)
"""Matches the tag where it separates thinking from an answer. Anywhere else, the answer only mentions the tag."""
_OPENAI_MODEL = re.compile(r"(chat)?gpt-\d|o\d")
"""OpenAI's own models never write their thinking into the text."""

_Meaning = Literal["done", "length", "window", "declined", "fault"]

_FINISH_REASONS: dict[_Meaning, str] = {
    "done": "stop tool_call tool_calls function_call tool_use end_turn stop_sequence eos eos_token complete completed "
    "normal end finished",
    "length": "length max_tokens max_output_tokens",
    "window": "model_context_window_exceeded model_length",
    "declined": "content_filter refusal safety recitation blocklist prohibited_content spii language sensitive "
    "guardrail_intervened content_filtered",
    "fault": "error failed abort network_error insufficient_system_resource malformed_function_call malformed_response",
}
"""The finish reasons of providers and of pydantic-ai, in lower case. Only a `fault` is temporary and worth a retry."""
_MEANING_OF = {reason: meaning for meaning, reasons in _FINISH_REASONS.items() for reason in reasons.split()}


def read_reply(response: ModelResponse, endpoint: Endpoint, redactor: Redactor) -> ModelReply | Failure:
    as_streamed, response = response, with_thinking_split_off(response)
    usage = read_usage(response.usage, billed_usd(response.provider_details))
    if failure := why_unfinished(response):
        # If the stream broke off, its token counts are incomplete.
        return replace(failure, usage=usage if response.state in ("complete", "suspended") else None)
    text = clean_text("".join(part.content for part in response.parts if isinstance(part, TextPart)))
    if any(isinstance(part, ThinkingPart) and part.id == "content" for part in response.parts):
        text = text.lstrip("\n")  # These line breaks follow `</think>`. In a continued answer, they could split a word.
    cut_off = is_out_of_tokens(response)
    calls = tuple(_proposed_call(part, redactor) for part in response.parts if isinstance(part, ToolCallPart))
    if not (text.strip() or calls or cut_off):
        reason = (response.provider_details or {}).get("finish_reason") or "no reason given"
        cause = f"The model's reply has neither text nor a tool call (finish reason: {reason})."
        return Failure(cause, "empty", usage=usage)
    part = provider_part.pack(response, endpoint)
    return ModelReply(
        content=redactor.text(text),
        tool_calls=calls or None,
        finish_reason="length" if cut_off else "tool_call" if calls else "stop",
        usage=usage,
        response_id=clean_text(redactor.text(str(response.provider_response_id or ""))[:200]) or None,
        # Thinking is signed, so a provider would reject a redacted copy. If it holds the key, it is dropped.
        provider_part=part if redactor.value(part) == part else None,
        closes_thinking=response is not as_streamed,
    )


def with_thinking_split_off(response: ModelResponse) -> ModelResponse:
    """Moves the text before a lone `</think>` into a thinking part. Returns the same object if there is none.

    Some chat templates put `<think>` in the prompt, so the reply has only the closing tag.
    """
    parts = list(response.parts)
    at, first = next(((at, part) for at, part in enumerate(parts) if isinstance(part, TextPart)), (0, None))
    if (
        first is None
        or not may_use_chat_template(response.provider_name or "")
        or _OPENAI_MODEL.match(response.model_name or "")
    ):
        return response
    thinking, tag, answer = first.content.partition(_END_OF_THINKING)
    has_thought_already = any(isinstance(part, ThinkingPart) for part in parts[:at]) and thinking.strip()
    is_in_code = thinking.count("```") % 2
    is_mention = is_in_code or not _TAG_ENDS_THINKING.search(thinking[-1:] + tag + answer[:3])
    if not tag or "<think>" in thinking or has_thought_already or is_mention:
        return response
    parts[at] = dataclasses.replace(first, content=answer.lstrip())
    if thinking.strip():
        parts.insert(at, ThinkingPart(thinking.strip(), id="content", provider_name=response.provider_name))
    return dataclasses.replace(response, parts=parts)


def _proposed_call(part: ToolCallPart, redactor: Redactor) -> ProposedCall:
    name, arguments = redactor.text(clean_text(part.tool_name)), _arguments(part, redactor)
    # Redaction changed the arguments, and a tool must not act on ones that the model never wrote.
    if arguments != _arguments(part, Redactor()):
        return ProposedCall(name, arguments, "its arguments hold the model's own API key, or a part of it.")
    return ProposedCall(name, arguments)


def _arguments(call: ToolCallPart, redactor: Redactor) -> Any:
    """The call's arguments as an object, or else as the raw text that the model wrote.

    The engine needs the raw text to tell the model what is wrong with it, and to keep every digit of a long number.
    """
    if isinstance(call.args, dict):
        return redactor.value(clean_json(call.args))
    raw = redactor.text(clean_text(call.args or ""))
    try:
        arguments = read_json(raw) if raw.strip() else {}
    except ValueError:
        return raw
    if (redacted := redactor.value(arguments)) != arguments:  # JSON escapes hid the key in the text.
        return redacted
    return arguments if isinstance(arguments, dict) and not may_have_long_numbers(raw) else raw


def is_out_of_tokens(response: ModelResponse) -> bool:
    return _meaning(response) == "length"


def why_unfinished(response: ModelResponse) -> Failure | None:
    """The failure if the reply didn't end properly, whatever text and calls it has. Otherwise None."""
    details = response.provider_details or {}
    reported = (details.get("finish_reason"), details.get("block_reason"), details.get("refusal"))
    words = [str(word) for word in reported if word and _MEANING_OF.get(str(word).lower()) != "done"]
    reason = ": ".join(words) or response.finish_reason or "no reason given"
    meaning = _meaning(response)
    if meaning == "declined":
        return Failure(f"The provider declined to answer: {reason}", "refused")
    if response.state in ("incomplete", "interrupted"):
        return Failure("The provider's stream ended before the reply did.", "transport" if response.parts else "empty")
    if meaning == "window":
        return Failure(f"The reply filled the model's context window before it was whole: {reason}", "overflow")
    if meaning == "fault":
        return Failure(f"The provider gave up on its reply: {reason}", "empty")
    if meaning is None and response.state != "suspended":
        return Failure(f"The reply may not be whole, since it ended for an unknown reason: {reason}", "refused")
    if response.state == "suspended":
        return Failure(f"The provider stopped before the reply was whole: {reason}", "refused")
    return None


def _meaning(response: ModelResponse) -> _Meaning | None:
    """Prefers the provider's own reason, because OpenRouter may report `stop` for a reply that the model refused."""
    provider_reason = str((response.provider_details or {}).get("finish_reason") or "").lower()
    meaning, standard_meaning = _MEANING_OF.get(provider_reason), _MEANING_OF.get(response.finish_reason or "")
    if meaning not in (None, "done"):
        return meaning
    return standard_meaning or meaning or (None if provider_reason else "done")
