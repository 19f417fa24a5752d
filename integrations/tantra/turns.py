"""Groups a session's journal into turns.

A turn is one input, with the model calls, tool calls and asks that followed.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from handrail_server.integrations.tantra import journal as j

_FROM_AGENT = re.compile(r"\[agent ([0-9a-f-]{36})(?: (finished|turn ended))?\] (.*)", re.DOTALL)


class RelayedInput(NamedTuple):
    """An input that came from a parent or child session, and not from a person."""

    session_id: str
    status: str | None
    """`finished` or `turn ended` for a child's report. None for an ordinary message."""
    text: str


@dataclass
class Ask:
    request: j.Request
    response: j.Response | None = None


@dataclass
class Call:
    requested: j.ToolCallRequested
    started: bool = False
    asks: dict[str, Ask] = field(default_factory=dict)
    child_id: str | None = None
    result: j.ToolCallCompleted | None = None


@dataclass
class Sample:
    """One model call, and the tool calls in its reply."""

    model: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    completed: j.SampleCompleted | None = None


@dataclass
class Turn:
    id: str
    input: str
    started: bool = False
    steps: list[Sample | j.CompactionApplied] = field(default_factory=list)
    ending: j.TurnEnding | None = None

    @property
    def samples(self) -> list[Sample]:
        return [step for step in self.steps if isinstance(step, Sample)]

    @property
    def relayed(self) -> RelayedInput | None:
        found = _FROM_AGENT.fullmatch(self.input)
        return RelayedInput(found[1].replace("-", ""), found[2], found[3]) if found else None

    @property
    def ended_well(self) -> bool:
        return isinstance(self.ending, j.TurnCompleted) and self.ending.stop_reason != "max_steps"


class TurnBuilder:
    """Takes a journal's entries in order, and collects them into turns."""

    def __init__(self) -> None:
        self.by_id: dict[str, Turn] = {}
        """The turns in the order of their inputs, which is also the order in which they ran."""
        self.spawned: dict[str, str] = {}
        """For each child session's id, the location of the record that created it."""
        self._turn: Turn | None = None
        self._sample: Sample | None = None

    def add(self, entry: j.Entry, where: str) -> None:
        match entry:
            case j.InputQueued():
                self.by_id.setdefault(entry.command_id, Turn(entry.command_id, entry.input))
            case j.TurnStarted():
                self._turn, self._sample = self.by_id.setdefault(entry.turn_id, Turn(entry.turn_id, entry.input)), None
                self._turn.started = True
            case j.TurnEnding() if turn := self.by_id.get(entry.turn_id):
                turn.ending = turn.ending or entry
            case j.SampleStarted() if self._turn:
                self._sample = Sample(entry.model)
                self._turn.steps.append(self._sample)
            case j.CompactionApplied() if self._turn:
                # After a context overflow, the compaction is recorded inside a sample, whose request is then
                # repeated. In that case the compaction goes before that sample.
                is_within = self._sample is not None and self._sample.completed is None
                self._turn.steps.insert(len(self._turn.steps) - is_within, entry)
            case j.ToolCallCompleted() if self._sample is None:
                pass  # Compaction has replaced an earlier turn's result with a stub.
            case _ if self._sample and not isinstance(entry, j.TurnEnding):
                self._add_to(self._sample, entry, where)
            case _:
                raise j.DamagedJournal(where, "it belongs to a turn or a model call that never began")

    def _add_to(self, sample: Sample, entry: j.Entry, where: str) -> None:
        # Call ids may repeat, even within one reply, so match only calls that have no result yet. That also ignores
        # a second result for a call, which is a stub from compaction.
        call_id = getattr(entry, "call_id", None)
        calls = [call for call in sample.calls if call.requested.call_id == call_id and call.result is None]
        match entry:
            case j.TextPart():
                sample.text += entry.text
            case j.ToolCallRequested():
                sample.calls.append(Call(entry))
            case j.SampleCompleted():
                sample.completed = entry
            case j.ToolCallStarted() if calls:
                next((call for call in calls if not call.started), calls[0]).started = True
            case j.ToolCallCompleted() if calls:
                calls[0].result = entry
            case j.ChildCreated() if calls:
                calls[0].child_id, self.spawned[entry.child_id] = entry.child_id, where
            case j.AskRaised() if calls:
                calls[0].asks[entry.ask_id] = Ask(entry.request)
            case j.AskAnswered():
                for call in sample.calls:
                    if entry.ask_id in call.asks:
                        call.asks[entry.ask_id].response = entry.response
