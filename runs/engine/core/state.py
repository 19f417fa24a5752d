"""The folded state of one conversation and its latest run. It is small: the transcript is never part of it."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from handrail.wire import SERVED_AGENT, Value
from handrail_server.agents.config.model_specs import Price
from handrail_server.runs.engine.core.waits import (
    OnAsk,
    OnChild,
    OnChildren,
    OnDeferredResult,
    OnEarlierCall,
    OnLimit,
    OnParent,
    OnRaise,
    OnRoom,
    OnTask,
    OnTimer,
)
from handrail_server.runs.engine.limits.amounts import Amount, Caps, Reservation, RunUsage
from handrail_server.runs.engine.model.transcript import (
    FIRST_USER_SLOT,
    FULL_VIEW,
    Place,
    SlidingWindow,
    SummaryPlan,
    TokenCount,
    View,
)

Ending = Literal["completed", "idle", "failed", "cancelled"]
Activity = Literal[
    "cancelling", "running", "retrying", "sleeping", "awaiting_children", "waiting", "deferred", "awaiting_parent"
]

STATUS_OF_STATE: dict[str, str] = {
    "queued": "pending",
    "cancelling": "running",
    "running": "running",
    "retrying": "running",
    "sleeping": "running",
    "awaiting_children": "running",
    "waiting": "waiting",
    "deferred": "waiting",
    "awaiting_parent": "running",
    "completed": "completed",
    "idle": "completed",
    "failed": "failed",
    "cancelled": "failed",
}
"""The coarse status of each state, for clients that poll."""

ENDINGS = ("completed", "idle", "failed", "cancelled")
LIVE_STATES = tuple(state for state in STATUS_OF_STATE if state not in ENDINGS)

PRIORITIES = {"low": -1, "normal": 0, "high": 1, "critical": 2}

UNCOUNTED_TOOL = "finish"
"""No limit on tool calls keeps a child from handing in its result."""

HoldReason = Literal["room", "limit", "raise"]
_HOLDS: dict[type, tuple[HoldReason, Activity]] = {
    OnRoom: ("room", "running"),
    OnLimit: ("limit", "waiting"),
    OnRaise: ("raise", "deferred"),
}

CallCounts = dict[int, dict[str, int]]
"""By agent, then by tool: the calls that the agent's policy has bound. See `call_counts`."""


class Overflow(Value, frozen=True):
    """What a request that was too large has taught."""

    ceiling: int | None = None
    """The bytes that a step's request may have."""
    summary_ceiling: int | None = None
    window: int | None = None
    """In tokens, if the error named it."""
    bytes_per_token: float | None = None
    """If the error counted the request's tokens."""
    refused_allowance: bool = False
    """The default `max_tokens` was too large, so the run keeps to the smallest."""


class BusyChild(Value, frozen=True):
    """A child that is at work for this run."""

    run_id: int
    name: str
    sync: bool
    parked: bool = False
    """It can't move until a person does."""
    question: str | None = None


class ChildReport(Value, frozen=True):
    """What a parent reads about a child."""

    child_id: int
    run_id: int
    name: str
    status: str
    output: str | None = None
    error: str | None = None
    question: str | None = None
    advice: str | None = None
    """In place of the error, if the child's agent has `on_failure`."""
    retry_count: int | None = None
    note: str | None = None


class DynamicAgent(Value, frozen=True):
    """An agent that a model made. It runs under its creator's settings and policy."""

    name: str
    description: str
    instructions: str
    """The digest of a prompt that holds them."""
    model: str
    tools: tuple[str, ...]
    creator_id: int
    creator_version: int
    one_shot: bool


class Approval(Value, frozen=True):
    by: str
    role: str
    at: int


class Call(Value, frozen=True):
    """A tool call that has no result yet."""

    id: str
    position: int
    name: str
    arguments: dict[str, Any]
    on: OnTask | OnDeferredResult | OnEarlierCall | OnTimer | OnAsk | OnChild | OnChildren | OnParent | None = None
    attempt: int = 0
    losses: int = 0
    repeatable: bool = False
    may_have_run: bool = False
    """An attempt has reached a worker, and brought no result."""
    ordered: bool = False
    """One of the turn's side effects that go one at a time."""
    counted: int = 0
    """Its place among `State.calls_made`, from 1, once policy has let it through."""
    demands_approval: str | None = None
    """Why the tool itself, once called, asked for it."""
    approval: Approval | None = None
    note: str | None = None
    """For the model, with the result."""


class ModelRequest(Value, frozen=True):
    """A model call that has no reply yet."""

    reserved: Reservation
    slide: SlidingWindow | None = None
    summary: SummaryPlan | None = None
    settled: bool = False
    """The latest attempt has been charged, or never left."""
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    retry_at: int | None = None
    is_paused: bool = False
    """A served agent was lost with its worker, and runs again only if a person says so."""
    ask_id: int | None = None
    """The ask about that, while it is open."""

    @property
    def is_sent(self) -> bool:
        """Whether its current attempt has a task."""
        return self.retry_at is None and not self.is_paused


class Origin(Value, frozen=True):
    """What is fixed when a run starts."""

    run_id: int
    agent_version: int
    name: str
    model: str
    conversation_key: str
    """The root conversation's."""
    secret: str
    """Signs the run's task ids, and never leaves the server."""
    root_id: int
    """The root conversation."""
    trace_id: str = ""
    """The whole tree's."""
    parent_span: str = ""
    """That of the call that launched it, or of the program that sent its message."""
    metadata: dict[str, Any] = {}
    limits: Caps | None = None
    """Those of the root's message."""
    priority: int = 0
    cancel_grace: float | None = None
    """For a child, how many seconds its cancelled tasks have to stop."""
    parent_answers: bool = False
    """The parent has `answer_agent`, so there is a point in asking it."""
    dynamic: DynamicAgent | None = None
    parent_id: int | None = None
    """The conversation that owns this one."""
    lineage: tuple[int, ...] = ()
    """The runs above this one, root first."""
    ancestors: tuple[int, ...] = ()
    """Their agents."""
    calls_reported: dict[str, int] | None = None
    """For a child: the calls of its earlier runs, which its parent has counted already."""

    @property
    def root_run_id(self) -> int:
        return self.lineage[0] if self.lineage else self.run_id


class Run(Value, frozen=True):
    origin: Origin
    input_place: Place = Place(0, 0)
    input_size: int = 0
    input_step: int = 0
    first_step: int = 0
    """A fork goes on from a step of its original. Its input is the original's, unless it was given a message."""
    step: int = 0
    model_calls: int = 0
    """Summaries and withdrawn requests included."""
    prompt: str = ""
    """The digest of the latest request's."""
    price: Price | None = None
    """The price used for the latest request."""
    request: ModelRequest | None = None
    withdrawn: ModelRequest | None = None
    """The step's request, which is to be planned anew."""
    overflow: Overflow | None = None
    overflowed: bool = False
    """This step has had its one compaction for an overflow."""
    summary_overflows: int = 0
    held: OnRoom | OnLimit | OnRaise | None = None
    """By a usage limit, before its next request or, if it has calls, before any of them."""
    unreadable: dict[str, str] = {}
    """What is wrong with the arguments of calls that are held."""
    raised: dict[str, int] = {}
    """Its limits as an admin has raised them."""
    calls: tuple[Call, ...] = ()
    order_broken_at: int | None = None
    """The position of this turn's first ordered call that was denied or failed."""
    children: dict[int, BusyChild] = {}
    resting: bool = False
    """Its model has ended its turn, and it only waits for its children."""
    questions_asked: int = 0
    rejections: int = 0
    """Of results that didn't fit the output schema."""
    cut_replies: tuple[str, ...] = ()
    """The pieces so far of an answer that reached `max_tokens`, and that the model was told to continue."""
    cut_after_thinking: bool = False
    cancelled_by: str | None = None
    ending: Ending | None = None
    error: str | None = None
    retry_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    """Attempts at model calls that reached a worker."""
    tool_calls: int = 0
    cost: int = 0
    """In nanodollars."""
    unpriced_calls: int = 0

    @property
    def id(self) -> int:
        return self.origin.run_id

    @property
    def is_served(self) -> bool:
        """Whether its model stands for a whole agent, which a worker runs as one task."""
        return self.origin.model.startswith(SERVED_AGENT)

    @property
    def used(self) -> Amount:
        return Amount(self.requests, self.tool_calls, self.input_tokens + self.output_tokens, self.cost)

    @property
    def reserved(self) -> Reservation | None:
        return self.request.reserved if self.request and not self.request.settled else None

    @property
    def share(self) -> RunUsage:
        return RunUsage(self.origin.lineage, self.used, self.reserved.amount if self.reserved else Amount())

    @property
    def ask_id(self) -> int | None:
        """Its open ask that belongs to no tool call."""
        if isinstance(self.held, OnLimit):
            return self.held.ask_id
        return self.request.ask_id if self.request else None

    @property
    def held_for(self) -> HoldReason | None:
        return None if self.held is None else _HOLDS[type(self.held)][0]

    def call(self, call_id: str) -> Call | None:
        for call in self.calls:
            if call.id == call_id:
                return call
        return None

    def with_call(self, call_id: str, **changes: Any) -> "Run":
        return replace(self, calls=tuple([replace(c, **changes) if c.id == call_id else c for c in self.calls]))

    @property
    def asking_parent(self) -> tuple[Call, OnParent] | None:
        return next(((call, call.on) for call in self.calls if isinstance(call.on, OnParent)), None)

    @property
    def state(self) -> Activity | Ending:
        if self.ending:
            return self.ending
        if self.cancelled_by is not None:
            return "cancelling"
        if self.request:
            return "running" if self.request.is_sent else "waiting" if self.request.is_paused else "retrying"
        if self.held:
            return _HOLDS[type(self.held)][1]
        waits = {type(call.on) for call in self.calls}
        if OnTask in waits or OnDeferredResult in waits:
            return "running"
        if OnTimer in waits:
            return "sleeping"
        if any(not child.parked for child in self._awaited()):
            return "awaiting_children"
        if OnAsk in waits:
            return "waiting"
        if any(self._awaited()):
            return "deferred"
        return "awaiting_parent" if OnParent in waits else "running"

    def _awaited(self) -> Iterator[BusyChild]:
        if self.resting:
            yield from self.children.values()
        for call in self.calls:
            if isinstance(call.on, OnChild | OnChildren):
                ids = (call.on.child_id,) if isinstance(call.on, OnChild) else call.on.child_ids
                yield from (self.children[id] for id in ids if id in self.children)

    @property
    def parked(self) -> bool:
        return STATUS_OF_STATE[self.state] == "waiting"

    @property
    def waits_for_person(self) -> bool:
        """It waits for a person, or for a parent that does."""
        asking = self.asking_parent
        return self.parked or (asking is not None and asking[1].until is None)

    @property
    def wake_at(self) -> int | None:
        earliest = self.request.retry_at if self.request else None
        for call in self.calls:
            if (until := getattr(call.on, "until", None)) is not None and (earliest is None or until < earliest):
                earliest = until
        return earliest


class State(Value, frozen=True):
    id: int
    agent_id: int
    turn: int = 0
    message_count: int = 0
    characters: int = 0
    """In all of its messages."""
    view: View = FULL_VIEW
    size: int = 0
    """The bytes of the messages in view."""
    measure: TokenCount | None = None
    call_count: int = 0
    calls_made: dict[str, int] = {}
    """How many calls of each tool policy has let through."""
    calls_below: CallCounts = {}
    """The calls of children whose runs have ended. In a child, it starts anew with each run."""
    unread: bool = False
    """A message has come in since the latest request."""
    reports: tuple[ChildReport, ...] = ()
    """Those that nothing has read yet."""
    has_children: bool = False
    closed: bool = False
    """A child that has called `finish`."""
    agents: dict[str, DynamicAgent] = {}
    """In a root conversation, those that were created in its trees."""
    queue: tuple[int, ...] = ()
    """The runs that wait for the live one."""
    run: Run | None = None

    @property
    def has_unread_input(self) -> bool:
        return self.unread or bool(self.reports)

    @property
    def live_run(self) -> Run | None:
        return self.run if self.run and not self.run.ending else None

    def place_for_reply(self) -> Place:
        return Place(self.turn, 0)

    def place_for_result(self, call: Call) -> Place:
        return Place(self.turn, 1 + call.position)

    def place_for_input(self) -> Place:
        return Place(self.turn, FIRST_USER_SLOT + self.message_count)


def deadline_of(call: Call) -> int | None:
    return call.on.until if isinstance(call.on, OnAsk | OnChildren | OnParent) else None
