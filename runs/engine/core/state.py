"""The state of one conversation and its latest run: the result of applying all of its events.

The state stays small, because it never holds the transcript. It is stored as JSON, so a field keeps its name for good,
and a new field needs a default. Times are in milliseconds since 1970, and sizes are in bytes of stored JSON.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from msgspec.structs import replace

from handrail.wire import SERVED_AGENT, Tool, Value
from handrail_server.agents.config.model_specs import Price
from handrail_server.policies.sources import Sources
from handrail_server.runs.engine.core.waits import (
    OnAsk,
    OnCaller,
    OnChild,
    OnChildren,
    OnDeferredResult,
    OnEarlierCall,
    OnLimit,
    OnParent,
    OnRaise,
    OnRelease,
    OnReservations,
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
"""Maps each state of a run to its coarser status, for clients that poll. docs/engine.md explains the states."""

ENDINGS = ("completed", "idle", "failed", "cancelled")
LIVE_STATES = tuple(state for state in STATUS_OF_STATE if state not in ENDINGS)

PRIORITIES = {"low": -1, "normal": 0, "high": 1, "critical": 2}

UNCOUNTED_TOOL = "finish"
"""Calls of this tool don't count towards `max_tool_calls`, so a child can always deliver its result."""

HoldReason = Literal["room", "limit", "raise"]
"""Why a usage limit holds a run: see `OnReservations`, `OnLimit` and `OnRaise`."""
_HOLDS: dict[type, tuple[HoldReason, Activity]] = {
    OnReservations: ("room", "running"),
    OnLimit: ("limit", "waiting"),
    OnRaise: ("raise", "deferred"),
}

CallCounts = dict[int, dict[str, int]]
"""For each agent's id, how often each tool was called under that agent's policy. See `calls.call_counts`."""


class Overflow(Value, frozen=True):
    """What the run has learned from requests that the provider rejected as too large."""

    ceiling: int | None = None
    """The largest size that a step's request may have from now on."""
    summary_ceiling: int | None = None
    """The largest size that a summary's request may have from now on."""
    window: int | None = None
    """The model's context window in tokens, if the error named it."""
    bytes_per_token: float | None = None
    """Known if the error said how many tokens the request had."""


class Fallback(Value, frozen=True):
    """A model that is called in place of the run's own."""

    model: str
    reason: str
    """Why each earlier model of the chain was passed over. It holds no text from a provider."""


class FailedModel(Value, frozen=True):
    """A model of the run's chain that has failed in this step. See `model.fallbacks`."""

    model: str
    cause: str
    retry_at: int | None
    """A round that begins at this time or later tries the model again. None if this step won't."""


class PartialAnswer(Value, frozen=True):
    """The beginning of an answer that reached `max_tokens`. The model has been told to continue it."""

    pieces: tuple[str, ...] = ()
    after_thinking: bool = False
    """Whether one of the replies so far has closed the model's thinking."""


class BusyChild(Value, frozen=True):
    """What a run knows about one of its children whose run is live."""

    run_id: int
    name: str
    sync: bool
    """Whether the launch waits for the child's report, or the child works in the background."""
    parked: bool = False
    """The child can't go on until a person acts."""
    question: str | None = None
    """The child's open question to this run."""


class ChildReport(Value, frozen=True):
    """What a parent's model reads about a child: its status, and its result, error or question."""

    child_id: int
    run_id: int
    name: str
    status: str
    output: str | None = None
    error: str | None = None
    question: str | None = None
    advice: str | None = None
    """Replaces the error, if the child's agent sets `on_failure`."""
    retry_count: int | None = None
    note: str | None = None
    files: tuple[str, ...] = ()
    """See `Run.made_files`."""


class DynamicAgent(Value, frozen=True):
    """An agent that a model created. It runs with its creator's settings and policy."""

    name: str
    description: str
    instructions: str
    """The digest of the stored prompt that holds the instructions."""
    model: str
    tools: tuple[str, ...]
    creator_id: int
    creator_version: int
    one_shot: bool
    """Created by `delegate` for one task, so it can't be continued."""
    sources: Sources | None = None
    """Those of its creator's conversation, which its name, description and instructions may repeat."""


class Approval(Value, frozen=True):
    by: str
    role: str
    at: int
    person: str | None = None
    """Whom `by` counts as: see `Actor.person`. None in an approval from release 0.1.0."""
    key_id: int | None = None


class CountedShare(Value, frozen=True):
    """What a call has added to one running total."""

    key: str
    within: int
    """The length of the total's window, in seconds."""
    at: int
    amount: Decimal
    before: Decimal
    """What the total stood at without the call."""

    @property
    def until(self) -> int:
        return self.at + self.within * 1000

    def is_in_window(self, now: int) -> bool:
        return now < self.until


class Call(Value, frozen=True):
    """A tool call that has no result yet."""

    id: str
    position: int
    """Its index among the calls of its turn."""
    name: str
    arguments: dict[str, Any]
    on: (
        OnTask
        | OnDeferredResult
        | OnEarlierCall
        | OnTimer
        | OnAsk
        | OnChild
        | OnChildren
        | OnParent
        | OnRelease
        | OnCaller
        | None
    ) = None
    """What the call is waiting on. None while a usage limit holds the run, and briefly inside a decision."""
    attempt: int = 0
    losses: int = 0
    """How many attempts were lost with their worker, or had an unknown outcome."""
    repeatable: bool = False
    """Whether the latest attempt was sent as one that is safe to repeat."""
    may_have_run: bool = False
    """An attempt has reached a worker, and has brought no result."""
    ordered: bool = False
    """The call is one of the turn's side effects that run one at a time."""
    counted: int = 0
    """The call's number among all of `State.calls_made`, from 1. It is 0 until policy allows the call."""
    demands_approval: str | None = None
    """The tool's reason, if it was called and replied that it needs approval."""
    approval: Approval | None = None
    """The approval that let the call through."""
    approvals: tuple[Approval, ...] = ()
    """All approvals of these arguments, oldest first. It is empty if `approval` is the only one."""
    rerun_approvals: tuple[Approval, ...] = ()
    """While the ask about a lost attempt is open: who has agreed so far to run the call again."""
    note: str | None = None
    """Says what approvers changed in the arguments. It is appended to the result, for the model to read."""
    shares: tuple[CountedShare, ...] = ()
    caller_tool: Tool | None = None
    """Set if the caller executes the call. It is the tool as the caller has declared it. See `calls.callers`."""

    def share_in(self, key: str, now: int) -> CountedShare | None:
        return next((share for share in self.shares if share.key == key and share.is_in_window(now)), None)

    @property
    def all_approvals(self) -> tuple[Approval, ...]:
        return self.approvals or ((self.approval,) if self.approval else ())

    @property
    def takes_result(self) -> bool:
        """Whether a result from any of its attempts would close the call."""
        return isinstance(self.on, OnTask) or self.may_have_run

    @property
    def deadline(self) -> int | None:
        """When the call stops waiting for a person or another run. The end of a `wait` is no deadline."""
        return self.on.until if isinstance(self.on, OnAsk | OnChildren | OnParent) else None


class ModelRequest(Value, frozen=True):
    """A model call that has no reply yet."""

    reserved: Reservation
    slide: SlidingWindow | None = None
    summary: SummaryPlan | None = None
    """Set if the call asks for a summary of the history, instead of the next step."""
    settled: bool = False
    """The latest attempt has been charged or was never sent, so it reserves nothing."""
    shares: tuple[CountedShare, ...] = ()
    """What the latest attempt reserves of its end user's budgets, until it is settled."""
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    retry_at: int | None = None
    """When the next attempt is due, if the latest one is over."""
    ask_id: int | None = None
    """The open ask about whether a served agent, which was lost with its worker, should run again."""

    @property
    def is_sent(self) -> bool:
        """Whether the current attempt has a task."""
        return self.retry_at is None and self.ask_id is None


CallerWait = Literal["take", "results", "people"]
"""Whether a run waits for its caller to take calls or to report their results, or for people to decide first."""


class Caller(Value, frozen=True):
    """What a run knows about its caller over HTTP. See `calls.http_callers`."""

    request: str
    """The digest of the stored `CallerRequest`."""
    owns_history: bool = False
    """The caller has sent the history, so Handrail doesn't shorten it."""
    denied_steps: int = 0
    """Since the latest report, how many replies had a call of the caller's denied."""
    last_denied_step: int = 0
    waits_for: CallerWait | None = None
    until: int | None = None
    """When the run gives up that wait, and ends."""


class Origin(Value, frozen=True):
    """The facts about a run that are fixed when it starts."""

    run_id: int
    agent_version: int
    name: str
    model: str
    conversation_key: str
    """The key of the root conversation."""
    secret: str
    """Signs the run's task ids. It never leaves the server."""
    root_id: int
    """The id of the root conversation."""
    trace_id: str = ""
    """All runs of a tree share one trace."""
    parent_span: str = ""
    """The span of the tool call that launched the run, or of the program that sent its message."""
    metadata: dict[str, Any] = {}
    limits: Caps | None = None
    """The usage limits that came with the root run's message."""
    priority: int = 0
    cancel_grace: float | None = None
    """For a child, how many seconds its cancelled tasks have to stop."""
    parent_answers: bool = False
    """Whether the parent has `answer_agent`. If not, this run is not offered `ask_parent`."""
    dynamic: DynamicAgent | None = None
    parent_id: int | None = None
    """The id of the parent conversation."""
    lineage: tuple[int, ...] = ()
    """The ids of the runs above this one, root first."""
    ancestors: tuple[int, ...] = ()
    """The ids of those runs' agents."""
    calls_reported: dict[str, int] | None = None
    """For a child: the calls of its earlier runs, which its parent has counted already."""
    user: str | None = None
    """The end user for whom the run works. All runs of a conversation, its children and its forks have the same one."""
    started_by: str | None = None
    """The `Actor.name` of whoever sent the message. Children and forks inherit it. None if it was not recorded."""
    is_direct: bool = False
    """The run is one tool call that a program has made itself, so it has no `model`. See `calls.direct`."""

    @property
    def root_run_id(self) -> int:
        return self.lineage[0] if self.lineage else self.run_id


class Run(Value, frozen=True):
    """One run of an agent, from a message to a result. Each step is a model call and the tool calls that it makes."""

    origin: Origin
    input_place: Place = Place(0, 0)
    """Where the message that started the run is in the transcript."""
    input_size: int = 0
    input_step: int = 0
    """How many steps came before that message. Only a fork that was given a message has any."""
    first_step: int = 0
    """For a fork, the step of the original run that it continues from. Otherwise 0."""
    step: int = 0
    model_calls: int = 0
    """Counts every model call, including summaries and withdrawn requests."""
    prompt: str = ""
    """The digest of the latest request's prompt."""
    price: Price | None = None
    """The price used for the latest request."""
    request: ModelRequest | None = None
    withdrawn: ModelRequest | None = None
    """This step's earlier request, if it was withdrawn. The next request continues its count of attempts."""
    overflow: Overflow | None = None
    overflowed: bool = False
    """This step has already been compacted once because of an overflow."""
    summary_overflows: int = 0
    """How many of this step's summary requests were too large."""
    max_tokens_rejected: bool = False
    """The provider rejected the default `max_tokens` as too large, so the run uses the minimum from now on."""
    held: OnReservations | OnLimit | OnRaise | None = None
    """Set while a usage limit holds the run: before its next request or, if it has calls, before all of them."""
    unreadable: dict[str, str] = {}
    """While calls are held: for each call whose arguments could not be parsed, the error."""
    raised: dict[str, int] = {}
    """The usage limits that an admin has raised for this run, with their new values."""
    calls: tuple[Call, ...] = ()
    order_broken_at: int | None = None
    """The position of this turn's first ordered call that was denied or failed."""
    children: dict[int, BusyChild] = {}
    """By the id of the child's conversation."""
    resting: bool = False
    """The model has ended its turn, and the run only waits for its children."""
    questions_asked: int = 0
    rejections: int = 0
    """How many results were rejected because they didn't fit the output schema."""
    partial_answer: PartialAnswer | None = None
    cancelled_by: str | None = None
    ending: Ending | None = None
    error: str | None = None
    retry_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    """How many attempts at model calls have reached a worker."""
    tool_calls: int = 0
    cost: int = 0
    """In nanodollars."""
    unpriced_calls: int = 0
    fallback: Fallback | None = None
    """Set while the run's calls go to a fallback of its model."""
    failed_models: tuple[FailedModel, ...] = ()
    """The models that the present round through the chain won't try, or not again."""
    failed_rounds: int = 0
    """How often the whole chain has failed in this step."""
    fallback_model: str | None = None
    """The latest fallback that has answered a call of this run."""
    made_files: tuple[str, ...] = ()
    """The ids of the latest files that the run's tools and children have returned. A child's report passes them on."""
    unread_files: tuple[str, ...] = ()
    """The ids in the run's latest `FilesUnread`."""
    input_file_tokens: int = 0
    """What the files of the run's input take in a prompt."""
    unsent_file_tokens: int = 0
    """What the other files take that have arrived since the latest step's request."""
    all_calls_shown: bool = False
    """The run's served agent has replied, and has made no tool call that the engine did not see."""
    checkpoint: str | None = None
    """What the caller sent along with its latest results. It is kept until the caller's next reply."""
    caller: Caller | None = None

    @property
    def id(self) -> int:
        return self.origin.run_id

    @property
    def model(self) -> str:
        """The model that the run calls at present."""
        return self.fallback.model if self.fallback else self.origin.model

    @property
    def is_served(self) -> bool:
        """Whether the run's model is a served agent: a whole agent that a worker runs as one task."""
        return self.origin.model.startswith(SERVED_AGENT)

    @property
    def used(self) -> Amount:
        return Amount(self.requests, self.tool_calls, self.input_tokens + self.output_tokens, self.cost)

    @property
    def reserved(self) -> Reservation | None:
        return self.request.reserved if self.request and not self.request.settled else None

    @property
    def user_budget_shares(self) -> tuple[CountedShare, ...]:
        return self.request.shares if self.request and not self.request.settled else ()

    @property
    def share(self) -> RunUsage:
        return RunUsage(self.origin.lineage, self.used, self.reserved.amount if self.reserved else Amount())

    @property
    def ask_id(self) -> int | None:
        """The run's open ask that belongs to no tool call, if there is one."""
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
        """Computed from what the run is waiting on. Among open calls, the one that is nearest to moving decides."""
        if self.ending:
            return self.ending
        if self.cancelled_by is not None:
            return "cancelling"
        if self.request:
            return "running" if self.request.is_sent else "waiting" if self.request.ask_id else "retrying"
        if self.held:
            return _HOLDS[type(self.held)][1]
        waits = {type(call.on) for call in self.calls}
        if OnTask in waits or OnDeferredResult in waits or OnCaller in waits:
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
        """The busy children that the run can't go on without."""
        if self.resting:
            yield from self.children.values()
        for call in self.calls:
            if isinstance(call.on, OnChild | OnChildren):
                ids = (call.on.child_id,) if isinstance(call.on, OnChild) else call.on.child_ids
                yield from (self.children[id] for id in ids if id in self.children)

    @property
    def parked(self) -> bool:
        """Whether the run can't go on until a person acts, in this run or in another of its tree."""
        return STATUS_OF_STATE[self.state] == "waiting"

    @property
    def waits_for_person(self) -> bool:
        """Whether the run is parked, or has asked a parent that waits for a person."""
        asking = self.asking_parent
        return self.parked or (asking is not None and asking[1].until is None)

    @property
    def wake_at(self) -> int | None:
        """When the run's earliest timer is due. The conversation must get a `Tick` then."""
        earliest = self.request.retry_at if self.request else None
        if self.caller and self.caller.until:
            earliest = self.caller.until
        for call in self.calls:
            if (until := getattr(call.on, "until", None)) is not None and (earliest is None or until < earliest):
                earliest = until
        return earliest


class State(Value, frozen=True):
    """One conversation. At most one of its runs is live at a time."""

    id: int
    agent_id: int
    turn: int = 0
    """How many model requests the conversation has made. See `Place`."""
    message_count: int = 0
    characters: int = 0
    """The length of all of the conversation's messages."""
    view: View = FULL_VIEW
    size: int = 0
    """The size of the messages in `view`."""
    measure: TokenCount | None = None
    """The latest request whose tokens the provider has counted."""
    call_count: int = 0
    """How many tool calls the model has made. Call ids are numbered from it."""
    calls_made: dict[str, int] = {}
    """For each tool, how many calls policy has allowed."""
    calls_below: CallCounts = {}
    """The calls of children whose runs have ended. In a child conversation, each run starts with none."""
    sources: Sources = {}
    """Where the conversation's text came from. Read it through `core.sources.sources_of`."""
    unread: bool = False
    """A message has arrived since the latest request."""
    reports: tuple[ChildReport, ...] = ()
    """The children's reports that the model has not been given yet."""
    has_children: bool = False
    """Whether the conversation has ever launched a child."""
    has_files: bool = False
    """Whether any of its messages has files."""
    closed: bool = False
    """The conversation is a child that has called `finish`, so it takes no more runs."""
    agents: dict[str, DynamicAgent] = {}
    """In a root conversation: the agents that models in its tree have created, by name."""
    queue: tuple[int, ...] = ()
    """The ids of the runs that wait for the live run to end."""
    run: Run | None = None
    """The latest run, live or ended."""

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
