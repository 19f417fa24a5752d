"""Why a model stopped writing. A reply counts only if the reason is known to mean whole, or out of tokens."""

from typing import Literal

from pydantic_ai.messages import ModelResponse

from handrail.wire import Failure

_Meaning = Literal["done", "length", "window", "declined", "fault"]

_REASONS: dict[_Meaning, str] = {
    "done": "stop tool_call tool_calls function_call tool_use end_turn stop_sequence eos eos_token complete completed "
    "normal end finished",
    "length": "length max_tokens max_output_tokens",
    "window": "model_context_window_exceeded model_length",
    "declined": "content_filter refusal safety recitation blocklist prohibited_content spii language sensitive "
    "guardrail_intervened content_filtered",
    "fault": "error failed abort network_error insufficient_system_resource malformed_function_call malformed_response",
}
"""The providers' words and pydantic-ai's, in lower case. Only a `fault` may pass, and is worth another attempt."""
_MEANING_OF = {reason: meaning for meaning, reasons in _REASONS.items() for reason in reasons.split()}


def is_out_of_tokens(response: ModelResponse) -> bool:
    return _meaning(response) == "length"


def why_unfinished(response: ModelResponse) -> Failure | None:
    """The failure that a reply stands for, whatever text and calls came before its end."""
    details = response.provider_details or {}
    said = (details.get("finish_reason"), details.get("block_reason"), details.get("refusal"))
    words = [str(word) for word in said if word and _MEANING_OF.get(str(word).lower()) != "done"]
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
    """The provider's own word comes first: OpenRouter may say `stop` for a reply that the model behind it refused."""
    own = str((response.provider_details or {}).get("finish_reason") or "").lower()
    meaning, usual = _MEANING_OF.get(own), _MEANING_OF.get(response.finish_reason or "")
    if meaning not in (None, "done"):
        return meaning
    return usual or meaning or (None if own else "done")
