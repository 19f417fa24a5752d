"""Counts what happened in a run, one event at a time. The tally's size doesn't grow with the length of the run.

Numbers that refer to events are their sequence numbers.
"""

import copy
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from handrail_server.runs.summary.schema import Outcome

EDGE = 8
"""How many entries the timeline keeps at its start, and at its end. Those between become one elided entry."""
LOOP_CALLS = 5
"""This many equal calls are a loop."""
STORM_RETRIES = 3
"""This many retries of one model call are a retry storm."""
OTHERS = "(others)"
_LOOP_WINDOW = 50
"""Equal calls count as a loop only within this many consecutive calls."""
_MAX_TOOLS = 500


class TextLocation(NamedTuple):
    """Where a text is stored: an event, its column, and the path within that column's JSON."""

    sequence: int
    column: str
    path: tuple[str, ...]


@dataclass
class Entry:
    """One line of the timeline: a tool call, a failed model call, or several equal ones in a row."""

    step: int
    first: int
    last: int
    tool: str | None = None
    digest: str = ""
    arguments: TextLocation | None = None
    result: TextLocation | None = None
    outcome: Outcome = "pending"
    count: int = 1
    is_out: bool = False
    """The call has been sent or deferred, so a worker or a program owes its result."""
    is_lost: bool = False
    is_refused: bool = False
    """The error came from Handrail, so it says nothing about the tool."""


@dataclass
class ToolCounts:
    calls: int = 0
    errors: int = 0
    pending: int = 0
    failures: int = 0
    """The errors that the tool itself caused."""
    first_failure: int = 0
    streak: int = 0
    longest_streak: int = 0


class Occurrence(NamedTuple):
    """How often something happened, and the event and the tool of the first time."""

    times: int
    sequence: int
    tool: str = ""


@dataclass
class Tally:
    sequence: int = 0
    """The last event that has been counted."""
    step: int = 0
    events: Counter[str] = field(default_factory=Counter)
    prompt: str = ""
    reply: int = 0
    """The latest `llm_response` or `call_requested` event."""
    calls: dict[str, Entry] = field(default_factory=dict)
    """The calls of the latest step. They end in any order, so they are counted only when the step is over."""
    tools: dict[str, ToolCounts] = field(default_factory=dict)
    head: list[Entry] = field(default_factory=list)
    elided: Entry | None = None
    tail: deque[Entry] = field(default_factory=deque)
    recent: deque[tuple[str, int]] = field(default_factory=lambda: deque(maxlen=_LOOP_WINDOW))
    retrying: Occurrence | None = None
    loop: Occurrence | None = None
    storm: Occurrence | None = None
    unknown: Occurrence | None = None
    """Calls to a tool that was not offered."""
    unreturned: Occurrence | None = None
    """Calls that were lost, and may have run."""
    owed: Occurrence | None = None
    """Calls that were sent and have no result yet."""
    expired: Occurrence | None = None
    """Asks that expired."""
    asked_at: int = 0
    """The latest event at which the run, or a child, began to wait for a person."""
    model_failed_at: int = 0
    """The latest `model_failed` event."""
    first_failure: int | None = None
    terminal: int | None = None

    def add(self, sequence: int, type: str, data: dict[str, Any]) -> None:
        self.events[type] += 1
        call = self.calls.get(data.get("tool_call_id") or "")
        match type:
            case "llm_request":
                self._count_calls()
                self.step, self.prompt = data["step"], data["prompt"]
            case "llm_response" | "call_requested":
                self.reply, self.retrying = sequence, None
            case "compacted":
                self.retrying = None
            case "retry":
                self._add_retry(sequence)
            case "model_failed":
                self._add_model_error(sequence)
                self.model_failed_at = sequence
            case "tool_call":
                self._add_call(sequence, data)
            case "tool_result" if call:
                call.last, call.result = sequence, TextLocation(sequence, "message", ("content",))
                call.outcome = "error" if data.get("is_error") else "ok"
            case "task_sent" | "call_deferred" | "call_released" if call:
                call.is_out, call.is_lost = True, False
            case "task_lost" if call:
                call.is_out, call.is_lost = False, data["cause"] != "unsent"
            case "approval_demanded" if call:
                call.is_out = False
            case "tool_call_denied" | "subagent_launch_denied" | "subagent_list_denied" if call:
                call.is_refused = True
            case "waiting_for_user" | "subagent_waiting":
                self.asked_at = sequence
            case "ask_closed" if data["outcome"] == "expired":
                self.expired = _count_occurrence(self.expired, sequence)
            case "run_completed" | "run_failed" | "run_cancelled":
                self.terminal = sequence
        if self.first_failure is None and (type in ("retry", "model_failed", "run_failed") or data.get("is_error")):
            self.first_failure = sequence

    def so_far(self) -> "Tally":
        """A copy in which the calls of the latest step are counted too, in their current state."""
        copied = copy.deepcopy(self)
        copied._count_calls()
        return copied

    def _add_retry(self, sequence: int) -> None:
        self.retrying = _count_occurrence(self.retrying, sequence)
        if self.retrying.times >= max(STORM_RETRIES, self.storm.times + 1 if self.storm else 0):
            self.storm = self.retrying
        if self.model_failed_at != sequence - 1:  # Otherwise the timeline has this failure already.
            self._add_model_error(sequence)

    def _add_model_error(self, sequence: int) -> None:
        self._count_calls()
        error = TextLocation(sequence, "data", ("error",))
        self._append(Entry(self.step, sequence, sequence, result=error, outcome="error"))

    def _add_call(self, sequence: int, data: dict[str, Any]) -> None:
        name, digest, offered = data["name"], data.get("digest") or data["tool_call_id"], data.get("offered", True)
        arguments = TextLocation(self.reply, "message", ("tool_calls", str(len(self.calls)), "arguments"))
        self.calls[data["tool_call_id"]] = Entry(
            self.step, sequence, sequence, name, digest, arguments, is_out=data["sent"], is_refused=not offered
        )
        if not offered:
            self.unknown = _count_occurrence(self.unknown, sequence, name)
        self.recent.append((digest, sequence))
        equal = [at for other, at in self.recent if other == digest]
        if len(equal) >= max(LOOP_CALLS, self.loop.times + 1 if self.loop else 0):
            self.loop = Occurrence(len(equal), equal[0], name)

    def _count_calls(self) -> None:
        for call in self.calls.values():
            assert call.tool
            has_room = call.tool in self.tools or len(self.tools) < _MAX_TOOLS
            counts = self.tools.setdefault(call.tool if has_room else OTHERS, ToolCounts())
            counts.calls += 1
            counts.errors += call.outcome == "error"
            counts.pending += call.outcome == "pending"
            if call.outcome == "ok":
                counts.streak = 0
            elif call.is_lost:
                self.unreturned = _count_occurrence(self.unreturned, call.first, call.tool)
            elif call.outcome == "pending" and call.is_out:
                self.owed = _count_occurrence(self.owed, call.first, call.tool)
            elif call.outcome == "error" and not call.is_refused:
                counts.failures, counts.streak = counts.failures + 1, counts.streak + 1
                counts.first_failure = counts.first_failure or call.last
                counts.longest_streak = max(counts.longest_streak, counts.streak)
            self._append(call)
        self.calls = {}

    def _append(self, entry: Entry) -> None:
        before = self.tail[-1] if self.tail else self.head[-1] if self.head else None
        if before and (before.tool, before.digest, before.outcome) == (entry.tool, entry.digest, entry.outcome):
            _extend(before, entry)
            before.result = entry.result
        elif len(self.head) < EDGE:
            self.head.append(entry)
        else:
            self.tail.append(entry)
        # The tail may be one longer until something is elided, because eliding a single entry would save nothing.
        while len(self.tail) > EDGE + (self.elided is None):
            if self.elided:
                _extend(self.elided, self.tail.popleft())
            else:
                self.elided = self.tail.popleft()


def _extend(entry: Entry, later: Entry) -> None:
    entry.count, entry.last = entry.count + later.count, max(entry.last, later.last)


def _count_occurrence(earlier: Occurrence | None, sequence: int, tool: str = "") -> Occurrence:
    return earlier._replace(times=earlier.times + 1) if earlier else Occurrence(1, sequence, tool)
