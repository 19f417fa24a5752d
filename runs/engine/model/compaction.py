"""Making a history fit: first by stubs for old large results, then by a summary of all but a recent tail."""

from collections import defaultdict
from typing import NamedTuple

from handrail.wire import UserMessage
from handrail_server.agents.definition import CompactionRules
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import ResultsStubbed
from handrail_server.runs.engine.model.context_window import Window
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import (
    FIRST_USER_SLOT,
    STUB_BYTES,
    MessageSize,
    Place,
    SummaryPlan,
    is_large_result,
    size_of,
)

MOST_TAIL_TOKENS = 20_000
MOST_SUMMARY_TOKENS = 4096
INSTRUCTION_BYTES = 1200
"""What a summary's request takes beside the history."""

_LEAST_SUMMARY_TOKENS = 64
_LEAST_HISTORY_BYTES = 500
_STUB_DOWN_TO = 0.75
_TAIL_SHARE = 0.6
"""Both leave room to grow, since each change to the history empties the provider's cache."""

_HEADING = (
    "[The conversation so far was shortened to this summary. "
    "It covers the work already done, also on the message that follows it.]\n\n"
)
_CUT_MARK = "\n[The summary was cut off here, so it may leave out work that was done.]"


class Summarise(NamedTuple):
    plan: SummaryPlan
    max_tokens: int


def make_room(t: DecisionContext, prompt: Prompt, window: Window, rules: CompactionRules) -> Summarise | None:
    """Stubs results if that is enough. Otherwise it says which summary is needed before the request."""
    size, aim = prompt.size + t.state.size, window.room(rules.start_at)
    start = min(aim, int(rules.start_tokens * window.bytes_per_token)) if rules.start_tokens else aim
    if size <= start:
        return None
    shown = _shown(t)
    pinned = _pinned(t, shown, (aim - prompt.size) // 2)
    fixed = prompt.size + sum(message.size for message in shown if message.place in pinned)
    turns: defaultdict[int, list[MessageSize]] = defaultdict(list)
    for message in shown:
        if message.place.turn >= t.state.view.first_turn and message.place not in pinned:
            turns[message.place.turn].append(message)
    if not turns:
        return None
    fits, latest = window.room(), sum(message.size for message in turns[max(turns)])
    # The model has yet to read the latest turn, which therefore stays whenever it can, at the summary's expense.
    least_summary = 2 * _LEAST_SUMMARY_TOKENS * window.bytes_per_token + len(_HEADING)
    latest = latest if fixed + latest + least_summary <= fits else 0
    max_tokens = _summary_tokens(t, window, rules, fits - fixed - latest - len(_HEADING))
    summary_size = int(max_tokens * window.bytes_per_token) + len(_HEADING)
    tail = rules.tail_tokens if rules.tail_tokens is not None else min(window.tokens // 4, MOST_TAIL_TOKENS)
    spare = aim - fixed - summary_size
    wanted = min(tail * window.bytes_per_token, spare * _TAIL_SHARE)
    cut = _start_of_tail(turns, wanted, max(spare, latest), rules.tail_messages)
    old = {turn: messages for turn, messages in turns.items() if turn < min(cut, max(turns))}
    if _stub(t, old, needed=size - start, wanted=size - fixed - (start - fixed) * _STUB_DOWN_TO):
        return None
    room = max(window.room_for_summary(max_tokens, rules.start_at) - INSTRUCTION_BYTES, _LEAST_HISTORY_BYTES)
    if (plan := _plan(t, shown, pinned, [turn for turn in turns if turn < cut], room)) is None:
        return None
    is_pointless = start == aim and size <= fits and plan.frees <= summary_size
    return None if is_pointless else Summarise(plan, max_tokens)


def summary_message(text: str, max_tokens: int, *, is_cut: bool = False) -> UserMessage:
    """A worker may ignore `max_tokens`, and the next request must fit all the same."""
    kept = text.strip()[: max_tokens * 6]
    return UserMessage(_HEADING + kept + (_CUT_MARK if is_cut or kept != text.strip() else ""))


def _shown(t: DecisionContext) -> list[MessageSize]:
    view = t.state.view
    stored = t.world.sizes(t.state.id, view)
    said = [event for _, event in t.events if hasattr(event, "place")]
    fresh = [MessageSize(event.place, size_of(event.message)) for event in said]  # type: ignore[attr-defined]
    return [
        MessageSize(place, STUB_BYTES if view.stubs(place, size) else size)
        for place, size in sorted(stored + fresh)
        if place.turn >= view.first_turn or place in view.kept
    ]


def _pinned(t: DecisionContext, shown: list[MessageSize], room: int) -> set[Place]:
    """The run's input and, as far as there is room, what has come in since the model last spoke."""
    spoke = max((place for place, _ in shown if place.slot == 0), default=t.run.input_place)
    pinned, room = {t.run.input_place}, room - t.run.input_size
    for place, size in reversed(shown):
        is_unread = place > max(spoke, t.run.input_place) and place.slot >= FIRST_USER_SLOT
        if is_unread and size <= room and t.state.view.kept[:1] != (place,):
            pinned.add(place)
            room -= size
    return pinned


def _summary_tokens(t: DecisionContext, window: Window, rules: CompactionRules, spare_bytes: int) -> int:
    wanted = rules.summary_tokens or min(window.tokens // 8, MOST_SUMMARY_TOKENS)
    spare = int(spare_bytes / window.bytes_per_token) // 2
    tokens = max(min(wanted, spare), _LEAST_SUMMARY_TOKENS)
    return tokens if t.terms.output.source == "default" else min(tokens, t.terms.output.tokens)


def _start_of_tail(turns: dict[int, list[MessageSize]], wanted: float, most: int, keep_messages: int | None) -> int:
    """The latest turn may take more than the tail is meant to, as long as the request then fits."""
    cut, size, count = max(turns) + 1, 0, 0
    for turn in reversed(turns):
        size += sum(message.size for message in turns[turn])
        is_wanted = size <= wanted if keep_messages is None else count < keep_messages
        if size > most or not (is_wanted or count == 0):
            break
        cut, count = turn, count + len(turns[turn])
    return cut


def _stub(t: DecisionContext, old: dict[int, list[MessageSize]], needed: int, wanted: float) -> bool:
    """Oldest first. Nothing changes unless that frees what is needed."""
    count = frees = before = 0
    for turn, messages in old.items():
        large = [size for place, size in messages if is_large_result(place, size)]
        count, frees, before = count + len(large), frees + sum(large) - STUB_BYTES * len(large), turn + 1
        if frees >= wanted:
            break
    if is_enough := frees >= needed:
        t.record(ResultsStubbed(before, count, frees))
    return is_enough


def _plan(
    t: DecisionContext, shown: list[MessageSize], pinned: set[Place], turns: list[int], room: int
) -> SummaryPlan | None:
    """As many of `turns` as one request holds, and at least one. Another summary follows for the rest."""
    if not turns:
        return None
    last, size = turns[0], 0
    for place, each in shown:
        size += each
        if size > room:
            last = max(last, min(place.turn - 1, turns[-1]))
            break
    else:
        last = turns[-1]
    covered = [message for message in shown if message.place.turn <= last]
    frees = sum(message.size for message in covered if message.place not in pinned)
    return SummaryPlan(last + 1, tuple(place for place, _ in covered if place in pinned), frees, room)
