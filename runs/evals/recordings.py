"""Reads a past run as a list of steps: what the model had, what it replied, and what became of its calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from cachetools import LRUCache
from django.db.models import Exists, OuterRef, Q
from msgspec.structs import replace

from handrail.wire import SERVED_AGENT, ToolMessage, UserMessage
from handrail_server.runs import event_log
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.apply import apply
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.evals.comparison import Reply
from handrail_server.runs.models import Event, Run

INPUT_CHARS = 4000
"""A step keeps this much of each message that led to it."""
_EVENTS_AT_ONCE = 200
_CHECKPOINTS = 256

REPLAYABLE = (
    Q(parent_run_id=None, imported_at=None)
    & ~Q(model__startswith=SERVED_AGENT)
    & Q(Exists(Event.objects.filter(run_id=OuterRef("id"), type=e.TYPE_OF[e.LlmResponse])))
)
"""The runs that have a recording. `why_not_replayable` explains each condition."""


@dataclass
class Correction:
    """A person denied a call, or changed its arguments."""

    kind: Literal["denied", "edited"]
    arguments: dict[str, Any] | None = None


@dataclass
class Step:
    number: int
    inputs: list[UserMessage | ToolMessage]
    """The messages that arrived since the previous step, shortened."""
    reply: Reply
    before: State | None
    """The conversation's state when the request was planned. None if the recording was read without states."""
    verdicts: dict[str, Literal["ask", "deny"]] = field(default_factory=dict)
    """By call id, what policy said at the time, unless it allowed the call."""
    corrections: dict[str, Correction] = field(default_factory=dict)
    was_rejected: bool = False
    """The answer did not fit the output schema."""


def seems_replayable(run: Run) -> bool:
    """A guess at `REPLAYABLE` from the run's own row, which saves a query."""
    has_reply = bool(run.output_tokens or run.output) or run.step > 1
    return has_reply and not (run.parent_run_id or run.imported_at or run.model.startswith(SERVED_AGENT))


def why_not_replayable(run: Run | None, run_id: int, agent_id: int) -> str:
    """The reason for a run that is not among the agent's `REPLAYABLE` ones. None stands for an unknown id."""
    if run is None:
        return f"This tenant has no run {run_id}. If it had one, its history has been pruned or erased."
    if run.parent_run_id is not None:
        return f"Run {run_id} is a sub-agent's. Only root runs are replayed, and its root is run {run.root_run_id}."
    if run.agent_id != agent_id:
        return f"Run {run_id} belongs to another agent, '{run.name}'."
    if run.imported_at:
        return f"Run {run_id} was imported, so the requests that its model got were not recorded."
    if run.model.startswith(SERVED_AGENT):
        return f"Run {run_id} was made by a served agent, whose own prompt and tools were not recorded."
    return f"No model has replied in run {run_id}, so there is nothing to compare."


def read_steps(run: Run, last_sequence: int, state: State | None = None) -> tuple[list[Step], State | None]:
    """The steps that got a reply. Given the state before the run, it also returns the state after `last_sequence`."""
    steps: list[Step] = []
    inputs: list[UserMessage | ToolMessage] = []
    before, asked_at = state, run.inserted_at
    for at, event in _events(run.id, last_sequence):
        match event:
            case e.RunStarted(message=message) | e.MessageReceived(message=message) | e.ToolResult(message=message):
                inputs.append(replace(message, content=clip(message.content, INPUT_CHARS)))
            case e.LlmRequest():
                before, asked_at = state, at
            case e.TaskSent(tool_call_id=None):
                asked_at = at
            case e.LlmResponse():
                steps.append(Step(event.step, inputs, _reply(event, at - asked_at), before))
                inputs = []
            case _ if steps:
                _note_consequence(steps[-1], event)
        state = state and apply(state, event)
    return steps, state


class StateCache:
    """The states of conversations after recent runs. With it, replaying a conversation's runs in order is linear."""

    def __init__(self) -> None:
        self._after: LRUCache[tuple[int, int], State] = LRUCache(_CHECKPOINTS)
        """By the ids of the conversation and the run."""

    def steps_of(self, run: Run, last_sequence: int) -> list[Step]:
        steps, state = read_steps(run, last_sequence, self._before(run))
        if run.ended_at and last_sequence == run.last_sequence:
            assert state
            self._after[run.conversation_id, run.id] = state
        return steps

    def _before(self, run: Run) -> State:
        conversation = run.conversation_id
        known = max((id for of, id in self._after if of == conversation and id < run.id), default=0)
        state = self._after[conversation, known] if known else State(conversation, run.agent_id)
        between = Run.objects.filter(conversation=conversation, id__gt=known, id__lt=run.id).order_by("id")
        for id, last_sequence in between.values_list("id", "last_sequence"):
            for _, event in _events(id, last_sequence):
                state = apply(state, event)
            known = id
        if known:
            self._after[conversation, known] = state
        return state


def clip(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}… [{len(text) - max_chars:,} more characters]"


def _events(run_id: int, last_sequence: int) -> Iterator[tuple[datetime, e.Event]]:
    for first in range(1, last_sequence + 1, _EVENTS_AT_ONCE):
        span = (first, min(first + _EVENTS_AT_ONCE - 1, last_sequence))
        for row in Event.objects.filter(run_id=run_id, sequence__range=span).order_by("sequence"):
            yield row.inserted_at, event_log.from_row(row)


def _reply(event: e.LlmResponse, took: timedelta) -> Reply:
    return Reply(
        event.message.content,
        event.message.tool_calls,
        event.unreadable or {},
        is_cut=event.finish_reason == "length",
        input_tokens=event.usage.input_tokens,
        output_tokens=event.usage.output_tokens,
        cost=event.cost,
        ms=max(round(took.total_seconds() * 1000), 0),
    )


def _note_consequence(step: Step, event: e.Event) -> None:
    match event:
        case e.WaitingForUser(kind="approval"):
            step.verdicts[event.tool_call_id] = "ask"
        case e.ToolCallDenied(reason="person"):
            step.corrections[event.tool_call_id] = Correction("denied")
        case e.ToolCallDenied(reason="policy" | "child_humans") | e.SubagentLaunchDenied() | e.SubagentListDenied():
            step.verdicts[event.tool_call_id] = "deny"
        case e.CallApproved() | e.CallPartlyApproved() if event.arguments is not None:
            step.corrections[event.tool_call_id] = Correction("edited", event.arguments)
        case e.OutputRejected() | e.RunFailed(reason="invalid_output"):
            step.was_rejected = True
