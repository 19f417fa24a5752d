"""Where a conversation's messages stand, and which of them its model is shown."""

from typing import NamedTuple

import msgspec

from handrail.wire import Message, Value

FIRST_USER_SLOT = 1_000_000
SUMMARY_SLOT = 2_000_000_000
"""A summary stands at the very end of the last turn that it covers."""

LARGE_BYTES = 1000
STUB_BYTES = 400
"""A stub is no larger."""

_encode = msgspec.json.Encoder().encode


class Place(Value, frozen=True, order=True):
    """Where a message stands in the transcript, fixed when it arrives.

    `turn` counts the model requests made before then, so request N reads the turns up to N. Within a turn the model's
    reply has slot 0, results follow in the order of their calls, and what people wrote comes last. So nothing lands
    between a call and its result, in whichever order they arrive.
    """

    turn: int
    slot: int


class View(Value, frozen=True):
    """What compaction has made of the history. The history itself never changes."""

    first_turn: int = 0
    """Earlier turns are summarised. A cut between turns parts no call from its result."""
    kept: tuple[Place, ...] = ()
    """What is shown of those: the summary, then the input that must stay exact."""
    stubs_before: int = 0
    """In earlier turns, large results are shown as stubs."""
    changed_at: int = 0
    """The turn of the latest change. The replies up to it were made from another history."""

    def stubs(self, place: Place, size: int) -> bool:
        return place.turn < self.stubs_before and is_large_result(place, size)


FULL_VIEW = View()


class SlidingWindow(Value, frozen=True):
    """Where the run's input is, for a sliding window, which must keep it."""

    input_turn: int
    replies_since: int


class MessageSize(NamedTuple):
    place: Place
    size: int


class TokenCount(Value, frozen=True):
    """A request whose tokens the provider has counted."""

    size: int
    tokens: int
    prompt: str
    """Empty once the view has changed, so that later requests no longer begin with this one."""


class SummaryPlan(Value, frozen=True):
    first_turn: int
    """Of the view that will follow."""
    pinned: tuple[Place, ...]
    frees: int
    """The bytes that the summary replaces."""
    room: int
    """How many bytes of history its request may hold."""


def is_large_result(place: Place, size: int) -> bool:
    return size > LARGE_BYTES and 0 < place.slot < FIRST_USER_SLOT


def size_of(message: Message) -> int:
    """Its bytes as it is stored."""
    try:
        return len(_encode(message))
    except UnicodeEncodeError:
        return len(message.content)
