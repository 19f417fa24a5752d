"""What a tool call, or a run that a usage limit holds, can be waiting on."""

from typing import Literal

from handrail.wire import Value

AskKind = Literal["question", "approval", "lost_call", "limit"]


class OnTask(Value, frozen=True, tag="task"):
    pass


class OnDeferredResult(Value, frozen=True, tag="result"):
    """The tool deferred its result, which REST will bring."""


class OnEarlierCall(Value, frozen=True, tag="turn"):
    """An earlier side effect has yet to end."""


class OnTimer(Value, frozen=True, tag="timer"):
    until: int


class OnAsk(Value, frozen=True, tag="ask"):
    ask_id: int
    kind: AskKind
    choices: tuple[str, ...] | None = None
    until: int | None = None


class OnChild(Value, frozen=True, tag="child"):
    child_id: int


class OnChildren(Value, frozen=True, tag="children"):
    child_ids: tuple[int, ...]
    mode: Literal["all", "any"]
    until: int


class OnParent(Value, frozen=True, tag="parent"):
    question: str
    until: int | None
    """None while the parent waits for a person."""
    left_ms: int = 0
    """How long it then still has."""


class OnRoom(Value, frozen=True, tag="room"):
    """Its model call fits a usage limit only once other calls have settled."""


class OnLimit(Value, frozen=True, tag="limit"):
    """An admin is asked to raise a usage limit."""

    ask_id: int
    limited_run_id: int
    error: str
    needed: dict[str, int]
    proposed: dict[str, int]


class OnRaise(Value, frozen=True, tag="raise"):
    """Another run of the tree has already asked an admin to raise the limit that holds this one."""
