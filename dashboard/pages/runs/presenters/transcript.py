"""One page of a run's transcript: its messages, in the order in which the model read them."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

import msgspec
from django.db.models import Q, QuerySet

from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.costs import RunUsage
from handrail_server.dashboard.pages.components.payloads import Payload, Prose, payload, prose, reply_prose
from handrail_server.dashboard.pages.files.presenters import (
    ShownFile,
    files_in_message,
    find_named,
    mark_unread,
    show_file,
)
from handrail_server.dashboard.pages.runs.presenters.children import (
    ChildLink,
    ChildRuns,
    ReportCards,
    reports_in_message,
)
from handrail_server.dashboard.pages.runs.presenters.tool_calls import Call, add_outcomes, show_call
from handrail_server.runs import event_log
from handrail_server.runs.engine.core.state import Fallback
from handrail_server.runs.files.queries import files_of_run
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries import history

_CALLS_PER_PAGE = 12
_MESSAGES = ("run_started", *history.WITH_CALLS, "message_received")
_COMPACTIONS = ("compacted", "results_stubbed")

Source = Literal["model", "task", "steering", "parent", "child", "children", "handrail", "summary", "stubs"]


@dataclass
class Turn:
    """One entry of the transcript: a message, a model's reply with its calls, or the mark of a compaction."""

    sequence: int
    at: datetime
    source: Source
    text: Prose | None
    calls: list[Call] = field(default_factory=list)
    files: list[ShownFile] = field(default_factory=list)
    step: int = 0
    cut_short: bool = False
    """The reply ended because it reached `max_tokens`."""
    steered_by: str = ""
    child_id: int = 0
    child: ChildLink | None = None
    reports: ReportCards | None = None
    unread: bool = False
    """No request of this run has included the message yet."""
    spent: RunUsage | None = None
    calls_before: int = 0
    """How many of the turn's calls are on earlier pages. `earlier_calls` is the URL of the previous one."""
    calls_after: int = 0
    earlier_calls: str = ""
    later_calls: str = ""
    stubbed: int = 0
    """How many old results a compaction replaced with stubs."""
    summary: Payload | None = None
    fallback: Fallback | None = None
    """Set if a fallback wrote the reply or the summary."""


@dataclass(frozen=True)
class Transcript:
    turns: list[Turn]
    earlier: int | None
    """The value of `through` that gives the previous page."""
    later: int | None
    """The first message of the next page, from which `read_transcript_from` goes on."""
    ends_with_estimate: bool = False
    """The run was cancelled during a model call, which was charged by an estimate."""

    @property
    def is_latest(self) -> bool:
        return self.later is None

    def call(self, id: str) -> Call | None:
        return next((call for turn in self.turns for call in turn.calls if call.id == id), None)


def read_transcript(visit: Visit, run: Run, size: int, through: int = 0, *, paginate_calls: bool = False) -> Transcript:
    """The last `size` turns, up to the event `through` if that is given.

    With `paginate_calls`, a turn shows only one page of its calls: the first, or the one that the query names.
    """
    # Events that are newer than the run's row wait for the next update, so that all parts of the page agree.
    events = history.list_events(run).filter(sequence__lte=run.last_sequence)
    messages = events.filter(type__in=_MESSAGES)
    through = min(through, run.last_sequence)
    later = _read_after(messages, through)
    messages = messages.filter(sequence__gte=_earliest_needed(events, through or run.last_sequence, size))
    # Not ordered by sequence: a message that arrives while the model writes is logged before the reply, but read after.
    found = list((messages.exclude(later) if later else messages).order_by("-turn", "-slot")[: size + 1])
    if not (rows := found[:size][::-1]):
        return Transcript([_queued_message(visit, run)], None, None)
    turns = {row.sequence: _turn(visit, run, row, paginate_calls) for row in rows}
    replies = [row for row in rows if row.type in history.WITH_CALLS]
    following = events.filter(type="llm_response", sequence__gt=(replies or rows)[-1].sequence)
    end = following.values_list("sequence", flat=True).first() or run.last_sequence + 1
    if replies:
        between = events.filter(sequence__gt=replies[0].sequence, sequence__lt=end)
        by_position = {
            (row.turn, slot): call
            for row in replies
            for slot, call in enumerate(turns[row.sequence].calls, turns[row.sequence].calls_before + 1)
        }
        add_outcomes(visit, run, between, by_position)
    if received := [row for row in rows if row.type == "message_received"]:
        request = events.filter(type="llm_request").values_list("data", flat=True).last()
        for row in received:
            turns[row.sequence].unread = not request or row.turn > msgspec.json.decode(request)["turn"]
    _link_children(run, list(turns.values()))
    _complete_files(run, list(turns.values()))
    earlier = found[size].sequence if len(found) > size else None
    compactions = events.filter(type__in=_COMPACTIONS, sequence__gt=min(turns), sequence__lt=end)
    shown = _with_compactions(list(turns.values()), [_compaction_turn(visit, run, row) for row in compactions])
    following_message = _messages_from(run, rows[-1].sequence, 2)[1:] if later else []
    ends_with_estimate = run.state == "cancelled" and not following_message and _last_attempt_was_estimated(events)
    return Transcript(shown, earlier, next(iter(following_message), None), ends_with_estimate)


def read_transcript_from(visit: Visit, run: Run, size: int, start: int, *, follows: bool = False) -> Transcript:
    """`size` turns, beginning with the message at the event `start`.

    With `follows`, the page keeps up with the run: once more turns follow `start` than fit, it has the latest ones.
    """
    found = _messages_from(run, min(start, run.last_sequence), size + 1)
    through = found[size - 1] if len(found) > size and not follows else 0
    return read_transcript(visit, run, min(len(found), size), through, paginate_calls=True)


def reply_at(run: Run, step: int) -> int:
    """The sequence number of the model's reply at that step. If there is none, that of the run's start."""
    replies = history.list_events(run).filter(type="llm_response").values_list("sequence", flat=True)
    if step > (run.forked_from_step or 0):
        reply = replies.last() if step >= run.step else replies.filter(data__startswith=f'{{"step":{step},').first()
        if reply:
            return reply
    return history.list_events(run).filter(type="run_started").values_list("sequence", flat=True).first() or 1


def _earliest_needed(events: QuerySet[Event], through: int, size: int) -> int:
    """No event before this one can be on the page. Without this bound, the database would sort all of a long run."""
    replies = events.filter(type="llm_response", sequence__lte=through).reverse().values_list("sequence", flat=True)
    return next(iter(replies[size : size + 1]), 0)


def _messages_from(run: Run, start: int, count: int) -> list[int]:
    """The sequence numbers of `count` messages in the order in which they were read, from the one at `start`."""
    messages = history.list_events(run).filter(sequence__lte=run.last_sequence, type__in=_MESSAGES)
    replies = messages.filter(type="llm_response", sequence__gt=start).values_list("sequence", flat=True)
    last_needed = next(iter(replies[count : count + 1]), run.last_sequence)
    near = messages.filter(sequence__range=(_earliest_needed(messages, start, 1), last_needed))
    if position := messages.filter(sequence__lte=start).values_list("turn", "slot").last():
        near = near.filter(Q(turn__gt=position[0]) | Q(turn=position[0], slot__gte=position[1]))
    return list(near.order_by("turn", "slot").values_list("sequence", flat=True)[:count])


def _last_attempt_was_estimated(events: QuerySet[Event]) -> bool:
    last = events.filter(type__in=("attempt_charged", "llm_response")).only("type", "data").last()
    return bool(last and last.type == "attempt_charged" and msgspec.json.decode(last.data)["estimated"])


def _with_compactions(turns: list[Turn], compactions: list[Turn]) -> list[Turn]:
    """Puts each compaction before the first reply that was made from the shortened history."""
    for compaction in compactions:
        after = (
            index for index, turn in enumerate(turns) if turn.source == "model" and turn.sequence > compaction.sequence
        )
        turns.insert(next(after, len(turns)), compaction)
    return turns


def _compaction_turn(visit: Visit, run: Run, row: Event) -> Turn:
    data = event_log.data_with_defaults(row.type, row.data)
    if row.type == "results_stubbed":
        return Turn(row.sequence, row.inserted_at, "stubs", None, stubbed=data["count"])
    summary = payload(history.serialize_message(row)["content"], visit.url("event", run.id, row.sequence, part="text"))
    summary = replace(summary, gist="Read the summary", is_code=False)
    return Turn(
        row.sequence,
        row.inserted_at,
        "summary",
        None,
        spent=_usage_of(data),
        summary=summary,
        fallback=_fallback_of(data),
    )


def _usage_of(reply: dict[str, Any]) -> RunUsage:
    usage, cost = reply["usage"], 0 if reply["late"] else reply["cost"]
    return RunUsage(1, 0, usage.get("input_tokens", 0), usage.get("output_tokens", 0), cost or 0, cost is None)


def _fallback_of(reply: dict[str, Any]) -> Fallback | None:
    return Fallback(**reply["fallback"]) if reply["fallback"] else None


def _read_after(messages: QuerySet[Event], through: int) -> Q | None:
    """A filter for the messages that the model read after the event `through`."""
    position = messages.filter(sequence__lte=through).values_list("turn", "slot").last() if through else None
    return Q(turn__gt=position[0]) | Q(turn=position[0], slot__gt=position[1]) if position else None


def _queued_message(visit: Visit, run: Run) -> Turn:
    """The message of a queued run joins the conversation only when the run starts."""
    text = prose(run.user_message, visit.url("event", run.id, 1, part="text"), is_markdown=False)
    return Turn(1, run.inserted_at, "task", text, files=list(map(show_file, files_of_run(run))), unread=True)


def _turn(visit: Visit, run: Run, row: Event, paginate_calls: bool) -> Turn:
    message, url = history.serialize_message(row), visit.url("event", run.id, row.sequence)
    if row.type == "message_received":
        return replace(_received_turn(row, message["content"], f"{url}?part=text"), files=files_in_message(message))
    if row.type == "run_started":
        text = prose(message["content"], f"{url}?part=text", is_markdown=False)
        return Turn(row.sequence, row.inserted_at, "task", text, files=files_in_message(message))
    if row.type == "call_requested":
        shown = [show_call(call, f"{url}?part={call['id']}") for call in message["tool_calls"]]
        return Turn(row.sequence, row.inserted_at, "model", None, shown)
    text = reply_prose(message["content"], f"{url}?part=text")
    data = event_log.data_with_defaults(row.type, row.data)
    turn = Turn(
        row.sequence,
        row.inserted_at,
        "model",
        text,
        step=data["step"],
        spent=_usage_of(data),
        fallback=_fallback_of(data),
    )
    turn.cut_short, calls = data["finish_reason"] == "length", message.get("tool_calls", [])
    if paginate_calls and len(calls) > _CALLS_PER_PAGE:
        key = f"{run.id}-{row.sequence}"  # A thread shows several runs, and each numbers its events from 1.
        first = min(visit.number("calls"), len(calls) - 1) if visit.query.get("turn") == key else 0
        end = min(first + _CALLS_PER_PAGE, len(calls))
        turn.calls_before, turn.calls_after = first, len(calls) - end
        turn.earlier_calls = visit.here(turn=key, calls=max(first - _CALLS_PER_PAGE, 0))
        turn.later_calls, calls = visit.here(turn=key, calls=end), calls[first:end]
    turn.calls = [show_call(call, f"{url}?part={call['id']}") for call in calls]
    return turn


def _received_turn(row: Event, content: str, url: str) -> Turn:
    sender, sequence, at = event_log.data_with_defaults(row.type, row.data)["sender"], row.sequence, row.inserted_at
    if sender == "children":
        return Turn(sequence, at, "children", None, reports=reports_in_message(content, url))
    child_id = number_or_zero(sender.removeprefix("child:")) if sender.startswith("child:") else 0
    if child_id or sender == "parent":
        # The first line tells the model who sent the message. The page says that in the turn's heading.
        text = prose(content.partition("\n")[2], url, is_markdown=True)
        return Turn(sequence, at, "child" if child_id else "parent", text, child_id=child_id)
    source: Source = "handrail" if sender == "handrail" else "steering"
    return Turn(sequence, at, source, prose(content, url, is_markdown=False), steered_by=sender)


def _complete_files(run: Run, turns: list[Turn]) -> None:
    """Adds what the messages don't say: the files that arguments name, and why a file was left out of a request."""
    calls = [call for turn in turns for call in turn.calls]
    mark_unread(run, [*(turn.files for turn in turns), *(call.files for call in calls)])
    found = {file.id: file for file in find_named(run, [id for call in calls for id in call.file_ids])}
    for call in calls:
        call.input_files = [found[id] for id in call.file_ids if id in found]


def _link_children(run: Run, turns: list[Turn]) -> None:
    named = [id for turn in turns for call in turn.calls for id in call.child_ids]
    if not (ids := named + [turn.child_id for turn in turns if turn.child_id]):
        return
    children = ChildRuns(run, ids)
    for turn in turns:
        turn.child = children.at(turn.child_id, turn.at)
        for call in turn.calls:
            call.children = [child for id in call.child_ids if (child := children.at(id, turn.at))]
