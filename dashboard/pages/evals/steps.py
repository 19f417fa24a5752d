"""Lays a case's recorded steps beside the draft's, and marks the arguments that differ."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from django.utils.safestring import SafeString

from handrail_server.dashboard.pages.components import values
from handrail_server.dashboard.pages.components.badges import Badge
from handrail_server.dashboard.pages.components.formatting import common_prefix_length
from handrail_server.dashboard.pages.evals.summary import CORRECTION_TAGS, DIFFERENCES, STOP_TAGS
from handrail_server.runs.evals.comparison import Comparer
from handrail_server.runs.evals.queries import ComparedCall, ComparedReply, ComparedStep, StepInput
from handrail_server.runs.evals.schema import CaseReport
from handrail_server.tenants.base.text import truncate

_MAX_CHARS, _MAX_ARGUMENTS, _MAX_CALLS = 600, 20, 8
_CONTEXT_CHARS = 100
_MAX_DEPTH = 8

_Path = tuple[str | int, ...]


class Argument(NamedTuple):
    name: str
    value: str
    mark: Literal["", "differs", "ignored"]


@dataclass(frozen=True)
class ShownCall:
    call: ComparedCall
    arguments: list[Argument]
    is_alone: bool
    """The other side has no call of this tool to compare it with."""
    edits: list[Argument]
    """The arguments that a person changed."""
    stops: list[tuple[Badge, str]]
    """What policy would now do, and the rule."""


@dataclass(frozen=True)
class Side:
    name: str
    reply: ComparedReply | None
    text: str
    calls: list[ShownCall]


class ShownStep:
    """One step. Unless it is shown `whole`, long texts and lists are shortened, and `is_cut` says so."""

    def __init__(
        self, step: ComparedStep, report: CaseReport | None, comparer: Comparer, *, has_control: bool, whole: bool
    ) -> None:
        self._comparer, self._whole, self.is_cut = comparer, whole, False
        self.number, report = step.step, report or CaseReport(steps=0)
        self._stopped = [each for each in report.stopped_calls if each.step == step.step]
        self.state = step.draft and step.draft.outcome
        self.difference = next((DIFFERENCES[each.kind] for each in report.differences if each.step == step.step), "")
        self.corrections = [
            (CORRECTION_TAGS[each.result], each.tool) for each in report.corrections if each.step == step.step
        ]
        self.inputs = [self._input(each) for each in self._first(step.inputs, _MAX_CALLS)]
        self.sides = [self._side("Recorded", step.recorded, step.draft), self._side("Draft", step.draft, step.recorded)]
        if has_control:
            self.sides.append(self._side("Control", step.control, step.recorded))

    def _input(self, given: StepInput) -> tuple[StepInput, str, SafeString | None]:
        """The input, its shortened text, and its rendered fields if it is a tool's JSON."""
        text = self._shorten(given.content)
        document = values.parse(text) if given.tool else None
        return given, text, document and values.render_whole(document)

    def _side(self, name: str, reply: ComparedReply | None, other: ComparedReply | None) -> Side:
        if reply is None:
            return Side(name, None, "", [])
        partners = self._partners(reply, other) if other and other.figures.model_calls else {}
        calls = []
        # Calls that differ come first when there are too many to show.
        kept = self._first(sorted(range(len(reply.calls)), key=lambda index: index not in partners), _MAX_CALLS)
        for position in sorted(kept):
            call, partner = reply.calls[position], partners.get(position)
            stops = [
                (STOP_TAGS[each.verdict], each.rule)
                for each in self._stopped
                if each.position == position and name == ("Recorded" if each.made_by == "recording" else "Draft")
            ]
            is_alone = position in partners and partner is None
            calls.append(ShownCall(call, self._arguments(call, partner), is_alone, self._edits(call), stops))
        return Side(name, reply, self._shorten(reply.text), calls)

    def _partners(self, reply: ComparedReply, other: ComparedReply) -> dict[int, ComparedCall | None]:
        """For each call that the other side doesn't make, by position, its nearest call of the same tool, if any."""
        left = [(self._comparer.signature(call.name, call.arguments), call) for call in other.calls]
        unmatched = []
        for position, call in enumerate(reply.calls):
            signature = self._comparer.signature(call.name, call.arguments)
            if equal := next((each for each in left if each[0] == signature), None):
                left.remove(equal)
            else:
                unmatched.append((position, call))
        partners: dict[int, ComparedCall | None] = {}
        for position, call in unmatched:
            candidates = [each for each in left if each[1].name == call.name]
            shared = [
                sum(each.arguments.get(key) == value for key, value in call.arguments.items()) for _, each in candidates
            ]
            partners[position] = None
            if candidates:
                left.remove(nearest := candidates[shared.index(max(shared))])
                partners[position] = nearest[1]
        return partners

    def _arguments(self, call: ComparedCall, partner: ComparedCall | None) -> list[Argument]:
        own, other = self._compared(call), self._compared(partner or call)
        rows = []
        for path, value in _leaves(call.arguments):
            if path not in own:
                rows.append(Argument(_name(path), self._shorten(_text(value)), "ignored"))
            elif own[path] == other.get(path):
                rows.append(Argument(_name(path), self._shorten(_text(value)), ""))
            else:
                other_value = json.loads(other[path]) if path in other else None
                rows.append(Argument(_name(path), self._around_difference(value, other_value), "differs"))
        if len(rows) > _MAX_ARGUMENTS and not self._whole:
            rows.sort(key=lambda row: row.mark != "differs")
        return self._first(rows, _MAX_ARGUMENTS)

    def _edits(self, call: ComparedCall) -> list[Argument]:
        if call.edited_arguments is None:
            return []
        before, after = dict(_leaves(call.arguments)), dict(_leaves(call.edited_arguments))
        edits = [Argument(_name(path), "(removed)", "") for path in before if path not in after]
        edits += [
            Argument(_name(path), self._shorten(_text(value)), "")
            for path, value in after.items()
            if path not in before or before[path] != value
        ]
        return self._first(edits, _MAX_ARGUMENTS)

    def _compared(self, call: ComparedCall) -> dict[_Path, str]:
        """The values that the eval compares, as JSON, in which `true` is not `1`."""
        arguments = json.loads(self._comparer.signature(call.name, call.arguments).arguments)
        return {path: json.dumps(value) for path, value in _leaves(arguments)}

    def _around_difference(self, value: Any, other: Any) -> str:
        """A long text is cut so that the place where it differs stays in view."""
        is_long = isinstance(value, str) and isinstance(other, str) and len(value) > _MAX_CHARS and not self._whole
        if is_long and (start := common_prefix_length(value, other) - _CONTEXT_CHARS) > 0:
            self.is_cut = True
            return self._shorten(f"…{value[start:]}")
        is_other_type = other is not None and isinstance(value, str) != isinstance(other, str)
        return self._shorten(json.dumps(value, ensure_ascii=False) if is_other_type else _text(value))

    def _shorten(self, text: str) -> str:
        self.is_cut |= len(text) > _MAX_CHARS and not self._whole
        return text if self._whole else truncate(text, _MAX_CHARS)

    def _first(self, items: list[Any], most: int) -> list[Any]:
        self.is_cut |= len(items) > most and not self._whole
        return items if self._whole else items[:most]


def _leaves(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    if isinstance(value, dict | list) and (value or not path) and len(path) < _MAX_DEPTH:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _name(path: _Path) -> str:
    return ".".join(map(str, path))[:_CONTEXT_CHARS]


def _text(value: Any) -> str:
    return (
        value if isinstance(value, str) and value and value == value.strip() else json.dumps(value, ensure_ascii=False)
    )
