"""One page of a conversation: its turns across all its runs, and the state of the run at its end.

A page is a range of the conversation's transcript, which has an index. So its cost doesn't depend on the number of runs
or on their length. A run that never started added nothing to the transcript, and is not shown.
"""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import msgspec
from django.db.models import Q, QuerySet

from handrail_server.dashboard.pages.base.responses import Page, StreamedCall
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.inbox.presenters.asks import ShownAsk, show_ask
from handrail_server.dashboard.pages.runs.presenters.feedback import ShownFeedback, show_feedback
from handrail_server.dashboard.pages.runs.presenters.status_line import StatusLine, status_line_for
from handrail_server.dashboard.pages.runs.presenters.transcript import Transcript, read_transcript
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Conversation, Event, Run
from handrail_server.runs.queries import history
from handrail_server.runs.queries.status import open_asks_under, statuses_of
from handrail_server.tenants.base.errors import NotFound

_TURNS_PER_PAGE = 16
_TURNS_BEFORE_A_RUN = 4
"""A page that opens at a run begins this many turns before it."""
_ASKS_SHOWN = 5
_TURN_EVENTS = ("run_started", *history.WITH_CALLS, "message_received")
_FRAGMENTS = ("conversations/turns.html", "conversations/dock.html")


class Place(NamedTuple):
    """A place in the transcript. A URL has it as `TURN.SLOT`."""

    turn: int
    slot: int

    @classmethod
    def parse(cls, text: str) -> "Place":
        turn, _, slot = text.partition(".")
        return cls(number_or_zero(turn), number_or_zero(slot))

    def __str__(self) -> str:
        return f"{self.turn}.{self.slot}"


@dataclass(frozen=True)
class Cursor:
    """Which page to read. Without any of these, it is the latest page."""

    before: Place | None = None
    start: Place | None = None
    run_id: int = 0

    @classmethod
    def in_query(cls, visit: Visit) -> "Cursor":
        before, start = (Place.parse(text) if (text := visit.query.get(name)) else None for name in ("before", "from"))
        return cls(before, start, visit.number("run"))


class Exchange(NamedTuple):
    """One run's turns on the page."""

    run: Run
    transcript: Transcript
    feedback: ShownFeedback | None


@dataclass(frozen=True)
class Thread:
    conversation: Conversation
    exchanges: list[Exchange]
    earlier: Place | None
    """The `before` of the previous page, if there is one."""
    later: Place | None
    """The `from` of the next page, if there is one."""
    run: Run
    """The run that started last, whichever page this is. The fields below describe it."""
    state: str
    status_line: StatusLine
    asks: list[ShownAsk]
    more_asks: int
    queued_run_ids: tuple[int, ...]
    writing: StreamedCall | None


class _Turn(NamedTuple):
    place: Place
    run_id: int
    sequence: int


def read_thread(visit: Visit, conversation: Conversation, cursor: Cursor = Cursor()) -> Thread:
    turns, has_earlier, later = _read_page(conversation, cursor)
    # The runs are read after the turns, so that each run's row knows of all its turns.
    runs = Run.objects.in_bulk({conversation.run_id, *(turn.run_id for turn in turns)})
    if (run := runs.get(conversation.run_id)) is None:
        raise NotFound("The conversation has been deleted.")
    exchanges, feedback = [], show_feedback(visit, runs.values())
    for run_id, group in groupby(turns, key=lambda turn: turn.run_id):
        own = list(group)
        transcript = read_transcript(visit, runs[run_id], len(own), own[-1].sequence, paginate_calls=True)
        exchanges.append(Exchange(runs[run_id], transcript, feedback.get(run_id) if transcript.is_latest else None))
    state = msgspec.json.decode(conversation.state, type=State)
    run_status = statuses_of(visit.tenant.id, [run])[run.id]
    asks = open_asks_under(run) if run_status.waiting_for else []
    return Thread(
        conversation,
        exchanges,
        earlier=turns[0].place if has_earlier else None,
        later=later,
        run=run,
        state=run_status.state,
        status_line=status_line_for(run, run_status, state),
        asks=[show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]],
        more_asks=len(asks[_ASKS_SHOWN:]),
        queued_run_ids=tuple(state.queue),
        writing=None if later else StreamedCall.of(state.live_run, run_status),
    )


def with_thread(page: Page, thread: Thread | None) -> Page:
    """Adds the thread to a page that includes its templates, and makes the page's socket follow it."""
    page = replace(page, context={**page.context, "thread": thread}, fragments=(*page.fragments, *_FRAGMENTS))
    if thread is None:
        return page
    return replace(page, tree=thread.run.root_run_id, streamed_run=thread.run.id, writing=thread.writing)


def _read_page(conversation: Conversation, cursor: Cursor) -> tuple[list[_Turn], bool, Place | None]:
    """The page's turns in order, whether there are earlier ones, and the place of the next one."""
    turns = history.list_messages(conversation.id).filter(type__in=_TURN_EVENTS)
    start = cursor.start or _start_near_run(conversation, turns, cursor.run_id)
    if start and (found := _first(turns.filter(_from(start)), _TURNS_PER_PAGE + 1)):
        later = found.pop().place if len(found) > _TURNS_PER_PAGE else None
        return found, bool(_first(turns.filter(_before(start)).reverse(), 1)), later
    if cursor.before and (found := _first(turns.filter(_before(cursor.before)).reverse(), _TURNS_PER_PAGE + 1)):
        later = next((turn.place for turn in _first(turns.filter(_from(cursor.before)), 1)), None)
    else:
        found, later = _first(turns.reverse(), _TURNS_PER_PAGE + 1), None
    return found[:_TURNS_PER_PAGE][::-1], len(found) > _TURNS_PER_PAGE, later


def _start_near_run(conversation: Conversation, turns: QuerySet[Event], run_id: int) -> Place | None:
    if not (run := run_id and conversation.runs.only("id").filter(id=run_id).first()):
        return None
    if not (own := _first(history.list_events(run).filter(type__in=_TURN_EVENTS, turn__isnull=False), 1)):
        return None
    return [*own, *_first(turns.filter(_before(own[0].place)).reverse(), _TURNS_BEFORE_A_RUN)][-1].place


def _first(events: QuerySet[Event], count: int) -> list[_Turn]:
    rows = events.values_list("turn", "slot", "run_id", "sequence")[:count]
    return [_Turn(Place(turn or 0, slot or 0), run_id, sequence) for turn, slot, run_id, sequence in rows]


def _from(place: Place) -> Q:
    return Q(turn__gte=place.turn) & (Q(turn__gt=place.turn) | Q(slot__gte=place.slot))


def _before(place: Place) -> Q:
    return Q(turn__lte=place.turn) & (Q(turn__lt=place.turn) | Q(slot__lt=place.slot))
