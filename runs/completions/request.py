"""A request for a completion, as every protocol's parser gives it, and the parts of its reply."""

from typing import Any, Literal

from msgspec import Struct

from handrail.wire import AssistantMessage, ToolCall, ToolMessage, Usage


class InlineFile(Struct, frozen=True):
    """A picture or a document whose content came in the request, or a picture that came as a web address."""

    content: bytes
    name: str = ""
    param: str = ""
    """Where the request has it, for an error message."""
    media_type: str = ""
    """As the caller has declared it."""
    url: str = ""
    """The web address. `content` is then empty."""


class UserTurn(Struct, frozen=True, tag="user"):
    content: str
    files: tuple[InlineFile, ...] = ()


class EarlierReply(Struct, frozen=True, tag="reference"):
    """Stands for the text and the calls of the reply with this id, which the caller has not sent again."""

    reply_id: str
    part: Literal["text", "calls", "all"] = "all"


HistoryItem = UserTurn | AssistantMessage | ToolMessage | EarlierReply
"""Calls have the ids that the caller sent. A `ToolMessage` may have an empty name."""


class FunctionTool(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool | None = None


class NamedTool(Struct, frozen=True):
    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


class OutputFormat(Struct, frozen=True):
    """Asks for JSON: any object if `schema` is None."""

    schema: dict[str, Any] | None = None
    name: str = "output"
    description: str | None = None
    strict: bool | None = None


class CompletionRequest(Struct, frozen=True, kw_only=True):
    """Two requests are "the same" if these values are equal. Whether the reply is streamed is not one of them."""

    model: str
    history: tuple[HistoryItem, ...]
    instructions: str = ""
    """The caller's system and developer messages, joined."""
    tools: tuple[FunctionTool, ...] = ()
    tool_choice: ToolChoice = "auto"
    output: OutputFormat | None = None
    max_tokens: int | None = None
    settings: dict[str, Any] = {}
    """By pydantic-ai's names: `temperature`, `top_p`, `seed`, `stop_sequences`, `parallel_tool_calls` and so on."""
    user: str | None = None
    metadata: dict[str, Any] = {}
    previous_reply_id: str | None = None
    """A reply whose whole history, and the reply itself, come before `history`."""


class Text(Struct, frozen=True):
    """The next piece of the reply's text."""

    text: str


class KeepAlive(Struct, frozen=True):
    """Nothing is new. A stream sends an empty event, so that its client goes on waiting."""


class Done(Struct, frozen=True):
    """The last part of a reply. `text` is all its `Text` parts, joined."""

    text: str
    calls: tuple[ToolCall, ...]
    """The calls that are released to the caller."""
    finish_reason: Literal["stop", "tool_calls", "length"]
    usage: Usage


ReplyPart = Text | KeepAlive | Done


class ReplyHead(Struct, frozen=True):
    """What is known of a reply before its first part."""

    id: str
    """Can't be guessed, and has only letters and digits. A protocol puts its own prefix before it."""
    agent: str
    created: int
    """In seconds since 1970."""
