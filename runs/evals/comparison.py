"""Compares two replies to the same history. These functions are pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from handrail.wire import ToolCall, Value
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.evals.schema import EvalFigures, SideEffectChange
from handrail_server.tenants.base.money import usd_or_none

PROSE = {
    "ask_human": ("question", "choices"),
    "wait": ("reason",),
    "memory_recall": ("query",),
    "memory_write": ("title", "body", "tags"),
    "launch_agent": ("message", "context", "name"),
    "create_agent": ("description", "instructions"),
    "delegate": ("name", "instructions", "message"),
    "send": ("message",),
    "answer_agent": ("answer",),
    "ask_parent": ("question",),
    "finish": ("result",),
}
"""The arguments of built-in tools that a model words freely."""

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Reply(Value, frozen=True):
    """What a model answered at one step, and what that took."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    faults: dict[str, str] = {}
    """By call id, why its arguments could not be read."""
    is_cut: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cost: int | None = None
    ms: int = 0

    @property
    def figures(self) -> EvalFigures:
        return EvalFigures(
            model_calls=1,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cost_usd=usd_or_none(self.cost),
            unpriced_calls=int(self.cost is None),
            model_ms=self.ms,
        )

    @property
    def wording(self) -> str:
        """What only a judge can compare: the answer, or else the prose of built-in calls."""
        if not self.calls:
            return self.text.strip()
        lines = (
            f"{call.name}.{name}: {value if isinstance(value, str) else _encode_sorted(value).decode()}"
            for call in self.calls
            for name in PROSE.get(call.name, ())
            if (value := call.arguments.get(name)) is not None
        )
        return "\n".join(sorted(lines))


class Signature(NamedTuple):
    """Equal for two calls that count as the same."""

    tool: str
    arguments: bytes


class Comparer:
    def __init__(self, ignore: Iterable[str]) -> None:
        """Each entry of `ignore` is a dotted path in the arguments, which may begin with a tool's name."""
        self._paths = [tuple(path.split(".")) for path in ignore]

    def signature(self, tool: str, arguments: dict[str, Any]) -> Signature:
        paths = self._paths + [path[1:] for path in self._paths if path[0] == tool and path[1:]]
        if tool in BUILTINS:  # The engine drops their nulls too.
            arguments = {name: value for name, value in arguments.items() if value is not None}
            paths += [(name,) for name in PROSE.get(tool, ())]
        return Signature(tool, _encode_sorted(_normalized(arguments, paths)))

    def signatures(self, reply: Reply) -> list[Signature]:
        """A call whose arguments can't be read is stored with none, but is not the same as one that has none."""
        return [
            Signature(call.name, b"") if call.id in reply.faults else self.signature(call.name, call.arguments)
            for call in reply.calls
        ]

    def difference(self, recorded: Reply, reply: Reply) -> Literal["calls", "arguments"] | None:
        if Counter(call.name for call in recorded.calls) != Counter(call.name for call in reply.calls):
            return "calls"
        return None if Counter(self.signatures(recorded)) == Counter(self.signatures(reply)) else "arguments"

    def after_correction(
        self, recorded: Reply, mistake: ToolCall, edit: dict[str, Any] | None, reply: Reply
    ) -> Literal["repeated", "matches_edit", "avoided", "different"]:
        """`edit` has the arguments that a person gave the call, or is None if they denied it."""
        others = Counter(self.signatures(recorded))
        others[wrong := self.signature(mistake.name, mistake.arguments)] -= 1
        made = Counter(self.signatures(reply)) - others
        if edit is not None and (right := self.signature(mistake.name, edit)) in made:
            if right != wrong:
                return "repeated" if wrong in made else "matches_edit"
            # The edit is only to what comparisons leave out, such as the text of a memory.
            if any(call.name == mistake.name and call.arguments == edit for call in reply.calls):
                return "matches_edit"
        if wrong in made:
            return "repeated"
        return "different" if any(each.tool == mistake.name for each in made) else "avoided"

    def side_effect_changes(self, pairs: Sequence[tuple[Reply, Reply]], tools: set[str]) -> list[SideEffectChange]:
        """Compares a run's recorded and new replies as a whole, so a call that only moves to another step is no change.

        A new call counts once, however many steps make it, because no step's history shows that it was made.
        """
        before: Counter[Signature] = Counter()
        total: Counter[Signature] = Counter()
        in_one_step: Counter[Signature] = Counter()
        for recorded, reply in pairs:
            before.update(self.signatures(recorded))
            total.update(made := Counter(self.signatures(reply)))
            in_one_step |= made
        after = in_one_step | (total & before)
        gained, lost = (Counter(each.tool for each in more.elements()) for more in (after - before, before - after))
        altered = gained & lost
        return [
            SideEffectChange(
                tool=tool, gained=gained[tool] - altered[tool], lost=lost[tool] - altered[tool], altered=altered[tool]
            )
            for tool in sorted(tools & (gained | lost).keys())
        ]


def _normalized(value: Any, paths: Sequence[tuple[str, ...]]) -> Any:
    """The value without those paths, and with 2.0 as 2. A path applies to each item of a list that is on its way."""
    if isinstance(value, dict):
        return {
            key: _normalized(item, [path[1:] for path in paths if path[0] == key])
            for key, item in value.items()
            if (key,) not in paths
        }
    if isinstance(value, list):
        return [_normalized(item, paths) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
