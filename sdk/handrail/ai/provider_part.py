"""Stores and restores what a provider wants back with its own turn: thinking, signatures, and their order.

This is a message's `provider_part`. The message already stores the text and the calls, so the part holds only the
length of each text and the position of each call.
"""

from typing import Any

import msgspec
from msgspec import Struct
from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ThinkingPart, ToolCallPart

from handrail.text import clean_json
from handrail.wire import AssistantMessage, Endpoint

_STALE_THINKING = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
"""How Anthropic reports that it dropped a thinking block, because the history before that block had changed."""


class _Piece(Struct, frozen=True, omit_defaults=True, kw_only=True, tag_field="kind"):
    id: str | None = None
    provider: str | None = None
    details: dict[str, Any] | None = None


class _Thinking(_Piece, frozen=True, tag="thinking"):
    content: str = ""
    signature: str | None = None


class _Text(_Piece, frozen=True, tag="text"):
    length: int


class _Call(_Piece, frozen=True, tag="call"):
    pass


class _Layout(Struct, frozen=True, omit_defaults=True):
    model: str
    """The model that wrote the turn.

    A vault entry can be pointed at another model, which would reject the signatures.
    """
    pieces: list[_Thinking | _Text | _Call]
    dropped_stale_thinking: bool = False
    """If true, later requests must ask for the same drop. Otherwise Anthropic rejects the first attempt at each."""


def pack(response: ModelResponse, endpoint: Endpoint) -> Any:
    """The JSON to store with a reply, or None if the reply's text and calls are enough."""
    pieces: list[_Thinking | _Text | _Call] = []
    for part in response.parts:
        if isinstance(part, ThinkingPart | TextPart | ToolCallPart):
            common: dict[str, Any] = {"id": part.id, "provider": part.provider_name, "details": part.provider_details}
            if isinstance(part, ThinkingPart):
                pieces.append(_Thinking(part.content, part.signature, **common))
            else:
                pieces.append(_Text(len(part.content), **common) if isinstance(part, TextPart) else _Call(**common))
    changes = (response.provider_details or {}).get("input_transformations") or ()
    dropped = any(_STALE_THINKING.items() <= change.items() for change in changes)
    if not dropped and not any(isinstance(piece, _Thinking) or piece.details for piece in pieces):
        return None
    return clean_json(msgspec.to_builtins(_Layout(_model_identity(endpoint), pieces, dropped)))


def unpack(message: AssistantMessage, endpoint: Endpoint, provider_name: str) -> ModelResponse:
    """Rebuilds the turn as the provider made it, but with Handrail's call ids."""
    layout = _layout(message, endpoint)
    parts = _parts(message, layout.pieces if layout else [])
    details = {"input_transformations": [_STALE_THINKING]} if layout and layout.dropped_stale_thinking else None
    return ModelResponse(parts, model_name=endpoint.model_id, provider_name=provider_name, provider_details=details)


def _parts(message: AssistantMessage, pieces: list[_Thinking | _Text | _Call]) -> list[ModelResponsePart]:
    parts: list[ModelResponsePart] = []
    text, calls = message.content, iter(message.tool_calls)
    for piece in pieces:
        common: dict[str, Any] = {"id": piece.id, "provider_name": piece.provider, "provider_details": piece.details}
        if isinstance(piece, _Thinking):
            parts.append(ThinkingPart(piece.content, signature=piece.signature, **common))
        elif isinstance(piece, _Text):
            piece_text, text = text[: piece.length], text[piece.length :]
            if piece_text.strip() or piece.details:  # Anthropic refuses a block of blank text.
                parts.append(TextPart(piece_text, **common))
        elif call := next(calls, None):
            parts.append(ToolCallPart(call.name, call.arguments, call.id, **common))
    if text.strip():
        parts.append(TextPart(text))
    return parts + [ToolCallPart(call.name, call.arguments, call.id) for call in calls]


def _layout(message: AssistantMessage, endpoint: Endpoint) -> _Layout | None:
    if message.provider_part is None:
        return None
    try:
        layout = msgspec.convert(message.provider_part, _Layout)
    except msgspec.ValidationError:
        return None  # A worker that doesn't use this SDK wrote the part, in a format of its own.
    return layout if layout.model == _model_identity(endpoint) else None


def _model_identity(endpoint: Endpoint) -> str:
    """Includes the API if one was chosen, because each of OpenAI's two APIs rejects the other's thinking."""
    return ":".join(filter(None, (endpoint.provider, endpoint.model_id, endpoint.api)))
