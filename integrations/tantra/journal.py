"""Parses Tantra's records, with only the fields that the import needs. Version 1.1 adds optional fields to 1.0."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from handrail.text import read_json

T = TypeVar("T")

_Tokens = Annotated[int, Meta(ge=0, le=2**29)]
"""Bounded so that the sum of three counts still fits in a database column."""


class DamagedJournal(Exception):
    """A record can't be read, or contradicts another. The message says where it is."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(f"{where}: {cause}")


class NotJson(DamagedJournal):
    pass


class Header(Struct):
    """A session's metadata."""

    id: Annotated[str, Meta(min_length=1, max_length=200)]
    agent: str
    created_at: datetime
    updated_at: datetime
    parent_id: str | None = None
    name: str | None = None
    title: str | None = None
    model: str | None = None
    metadata: dict[str, Any] = {}
    last_seq: int = 0

    @property
    def created_ms(self) -> int:
        return _milliseconds(self.created_at)

    @property
    def updated_ms(self) -> int:
        return max(_milliseconds(self.updated_at), self.created_ms)


class Usage(Struct):
    input_tokens: _Tokens = 0
    """Does not include cached tokens."""
    output_tokens: _Tokens = 0
    cache_read_tokens: _Tokens = 0
    cache_write_tokens: _Tokens = 0


class Request(Struct):
    kind: Literal["approval", "choice", "free_text"]
    title: str = ""
    body: str = ""
    prompt: str = ""
    options: tuple[str, ...] = ()
    extra: dict[str, Any] = {}


class Response(Struct):
    allow: bool = False
    selected: str = ""
    text: str = ""


class Entry(Struct, kw_only=True, tag=lambda name: re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower()):
    """One event of a journal. Tantra's events have no timestamps."""

    version: Literal[1] = 1


class InputQueued(Entry):
    command_id: str
    input: str


class TurnStarted(Entry):
    turn_id: str
    input: str


class SampleStarted(Entry):
    model: str


class TextPart(Entry):
    text: str


class ToolCallRequested(Entry):
    call_id: str
    name: str
    args: dict[str, Any] = {}


class SampleCompleted(Entry):
    usage: Usage = msgspec.field(default_factory=Usage)
    finish_reason: str | None = None


class ToolCallStarted(Entry):
    call_id: str


class ToolCallCompleted(Entry):
    call_id: str
    result: Any = None
    is_error: bool = False


class ChildCreated(Entry):
    child_id: str
    call_id: str


class AskRaised(Entry):
    ask_id: str
    request: Request
    call_id: str | None = None


class AskAnswered(Entry):
    ask_id: str
    response: Response


class CompactionApplied(Entry):
    summary: str
    floor_turn_id: str | None = None
    """The first turn that the summary doesn't cover."""


class TurnEnding(Entry):
    turn_id: str


class TurnCompleted(TurnEnding):
    stop_reason: str
    output: Any = None


class TurnFailed(TurnEnding):
    error: str


class TurnCancelled(TurnEnding):
    reason: str = "cancelled"


class TurnInterrupted(TurnEnding):
    reason: str


_ENTRY_TYPES = {
    kind.__struct_config__.tag: kind for cls in Entry.__subclasses__() for kind in cls.__subclasses__() or [cls]
}
_REDUNDANT_TYPES = ("session_created", "text_delta", "tool_call_delta", "agent_finished", "cancellation_requested")
_DROPPED_TYPES = ("reasoning_delta", "reasoning_part", "tool_progress")


class _NumberedEvent(Struct):
    """An event and its sequence number, as a store holds them."""

    seq: int
    event: dict[str, Any]


def read_header(raw: bytes, where: str) -> Header:
    header = _convert(parse_json(raw, where), Header, where, "a session's header")
    if not all(1970 < time.year < 9999 for time in (header.created_at, header.updated_at)):
        raise DamagedJournal(where, "its times are out of range")
    return header


def read_entry(value: Any, seq: int, where: str) -> Entry | None:
    """Parses the record that should be event number `seq`. Returns None for an event that the import doesn't use."""
    numbered = _convert(value, _NumberedEvent, where, "an event")
    if numbered.seq != seq:
        raise DamagedJournal(where, f"event {seq} should come next, and this is event {numbered.seq}")
    if (name := str(numbered.event.get("type"))) in _ENTRY_TYPES:
        return _convert(numbered.event, _ENTRY_TYPES[name], where, f"a valid {name} event")
    if name not in _REDUNDANT_TYPES and name not in _DROPPED_TYPES:
        raise DamagedJournal(where, f"Tantra 1.0 and 1.1 have no event of the type '{name[:60]}'")
    return None


def parse_json(raw: bytes, where: str) -> Any:
    try:
        return read_json(raw.decode(), allow_nan=True)
    except ValueError as error:
        raise NotJson(where, f"it is not JSON ({error})") from None


def _convert(value: Any, kind: type[T], where: str, what: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise DamagedJournal(where, f"it is not {what} ({error})") from None


def _milliseconds(time: datetime) -> int:
    return int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1000)
