"""The small facts of a run, folded from its events one at a time. Its size doesn't depend on the run's length."""

import copy
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from handrail_server.runs.summary.schema import Outcome

EDGE = 8
"""The entries that stand on each side of the elided one."""
LOOP_CALLS = 5
STORM_RETRIES = 3
OTHERS = "(others)"
_LOOP_WINDOW = 50
"""Equal calls that are further apart than this are a habit, and no loop."""
_MOST_TOOLS = 500


class TextLocation(NamedTuple):
    """Where a text is stored: an event, and the path to the text within its JSON."""

    sequence: int
    column: str
    path: tuple[str, ...]


@dataclass
class Entry:
    """A tool call, a failed model call, or several equal ones in a row."""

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
    """A worker or a program owes its result."""
    is_lost: bool = False
    is_refused: bool = False
    """Handrail itself gave the error, so it says nothing about the tool."""


@dataclass
class ToolCounts:
    calls: int = 0
    errors: int = 0
    pending: int = 0
    failures: int = 0
    """The errors that were the tool's own."""
    first_failure: int = 0
    streak: int = 0
    longest_streak: int = 0


class Occurrence(NamedTuple):
    times: int
    sequence: int
    tool: str = ""


@dataclass
class Tally:
    sequence: int = 0
    step: int = 0
    events: Counter[str] = field(default_factory=Counter)
    prompt: str = ""
    reply: int = 0
    """The latest `llm_response`."""
    calls: dict[str, Entry] = field(default_factory=dict)
    """Those of the latest step. They end in any order, so they are counted only when the step is over."""
    tools: dict[str, ToolCounts] = field(default_factory=dict)
    head: list[Entry] = field(default_factory=list)
    elided: Entry | None = None
    tail: deque[Entry] = field(default_factory=deque)
    recent: deque[tuple[str, int]] = field(default_factory=lambda: deque(maxlen=_LOOP_WINDOW))
    retrying: Occurrence | None = None
    loop: Occurrence | None = None
    storm: Occurrence | None = None
    unknown: Occurrence | None = None
    unreturned: Occurrence | None = None
    owed: Occurrence | None = None
    expired: Occurrence | None = None
    asked_at: int = 0
    """The latest event at which it, or a child, began to wait for a person."""
    first_failure: int | None = None
    terminal: int | None = None

    def add(self, sequence: int, type: str, data: dict[str, Any]) -> None:
        self.events[type] += 1
        call = self.calls.get(data.get("tool_call_id") or "")
        match type:
            case "llm_request":
                self._count_calls()
                self.step, self.prompt = data["step"], data["prompt"]
            case "llm_response":
                self.reply, self.retrying = sequence, None
            case "compacted":
                self.retrying = None
            case "retry":
                self._add_retry(sequence)
            case "tool_call":
                self._add_call(sequence, data)
            case "tool_result" if call:
                call.last, call.result = sequence, TextLocation(sequence, "message", ("content",))
                call.outcome = "error" if data.get("is_error") else "ok"
            case "task_sent" | "call_deferred" if call:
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
                self.expired = _once_more(self.expired, sequence)
            case "run_completed" | "run_failed" | "run_cancelled":
                self.terminal = sequence
        if self.first_failure is None and (type in ("retry", "run_failed") or data.get("is_error")):
            self.first_failure = sequence

    def so_far(self) -> "Tally":
        """A copy in which the calls of the latest step are counted too, as they stand."""
        whole = copy.deepcopy(self)
        whole._count_calls()
        return whole

    def _add_retry(self, sequence: int) -> None:
        self._count_calls()
        self.retrying = _once_more(self.retrying, sequence)
        if self.retrying.times >= max(STORM_RETRIES, self.storm.times + 1 if self.storm else 0):
            self.storm = self.retrying
        error = TextLocation(sequence, "data", ("error",))
        self._append(Entry(self.step, sequence, sequence, result=error, outcome="error"))

    def _add_call(self, sequence: int, data: dict[str, Any]) -> None:
        name, digest, offered = data["name"], data.get("digest") or data["tool_call_id"], data.get("offered", True)
        arguments = TextLocation(self.reply, "message", ("tool_calls", str(len(self.calls)), "arguments"))
        self.calls[data["tool_call_id"]] = Entry(
            self.step, sequence, sequence, name, digest, arguments, is_out=data["sent"], is_refused=not offered
        )
        if not offered:
            self.unknown = _once_more(self.unknown, sequence, name)
        self.recent.append((digest, sequence))
        equal = [at for other, at in self.recent if other == digest]
        if len(equal) >= max(LOOP_CALLS, self.loop.times + 1 if self.loop else 0):
            self.loop = Occurrence(len(equal), equal[0], name)

    def _count_calls(self) -> None:
        for call in self.calls.values():
            assert call.tool
            has_room = call.tool in self.tools or len(self.tools) < _MOST_TOOLS
            use = self.tools.setdefault(call.tool if has_room else OTHERS, ToolCounts())
            use.calls += 1
            use.errors += call.outcome == "error"
            use.pending += call.outcome == "pending"
            if call.outcome == "ok":
                use.streak = 0
            elif call.is_lost:
                self.unreturned = _once_more(self.unreturned, call.first, call.tool)
            elif call.outcome == "pending" and call.is_out:
                self.owed = _once_more(self.owed, call.first, call.tool)
            elif call.outcome == "error" and not call.is_refused:
                use.failures, use.streak = use.failures + 1, use.streak + 1
                use.first_failure = use.first_failure or call.last
                use.longest_streak = max(use.longest_streak, use.streak)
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
        # An elided entry that stood for a single one would save nothing.
        while len(self.tail) > EDGE + (self.elided is None):
            if self.elided:
                _extend(self.elided, self.tail.popleft())
            else:
                self.elided = self.tail.popleft()


def _extend(entry: Entry, later: Entry) -> None:
    entry.count, entry.last = entry.count + later.count, max(entry.last, later.last)


def _once_more(seen: Occurrence | None, sequence: int, tool: str = "") -> Occurrence:
    return seen._replace(times=seen.times + 1) if seen else Occurrence(1, sequence, tool)
