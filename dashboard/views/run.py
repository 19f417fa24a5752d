"""One run: why it is in its state, its tree, its transcript and its events."""

from typing import Any

import msgspec
from django.db.models import Max, Min, Q, Value
from django.db.models.functions import Coalesce, Length

from dashboard.views.drafts import Form
from dashboard.views.page import Done, Page, Writing
from dashboard.views.shown.asks import show_ask
from dashboard.views.shown.payloads import INLINE_BYTES, Payload, payload
from dashboard.views.shown.questions import show_question
from dashboard.views.shown.reasons import reason_for
from dashboard.views.shown.transcript import read_transcript
from dashboard.views.shown.tree import read_tree
from dashboard.views.visit import Visit
from runs import access, deciding, history
from runs.engine.state import State
from runs.models import Run
from runs.outlook import open_asks_under
from tenants.refusals import Conflict

_TURNS_PER_PAGE = 30
_EVENTS_PER_PAGE = 100
_ASKS_SHOWN = 5


def run(visit: Visit, id: int) -> Page:
    run = access.get_run(visit.tenant, id)
    conversation = msgspec.json.decode(run.conversation.state, type=State)
    live = conversation.live_run
    if live is None or live.id != id:
        live = None
        if run.ended_at is None:  # It is queued, or it ended between the two reads.
            run = access.get_run(visit.tenant, id)
    tree, asks = read_tree(visit, run), open_asks_under(run)
    context = {
        "run": run,
        "tree": tree,
        "state": tree.outlook.state,
        "reason": reason_for(run, tree.outlook, conversation),
        "asks": [show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]],
        "more_asks": len(asks[_ASKS_SHOWN:]),
        "question": show_question(visit, run, live),
        "can_be_steered": live is not None and live.cancelled_by is None,
        "steer_draft": visit.draft.of("steer"),
        "follow_up_draft": visit.draft.of("follow-up"),
        **_neighbours(visit, run),
    }
    writing = None
    if on_events := visit.query.get("tab") == "events":
        context |= _events(visit, run)
    else:
        context["transcript"] = transcript = read_transcript(visit, run, _TURNS_PER_PAGE, visit.number("through"))
        if live and live.request and transcript.is_latest and tree.outlook.state == "running":
            writing = Writing(live.step, live.request.attempt)
    fragments = ("run/head.html", "run/tree.html", "run/dock.html", f"run/{'events' if on_events else 'turns'}.html")
    return Page(
        "run/page.html",
        f"{run.name} #{run.id}",
        "runs",
        {**context, "on_events": on_events},
        fragments,
        tree=run.root_run_id,
        streamed_run=None if on_events else run.id,
        writing=writing,
    )


def cancel(visit: Visit, form: Form, id: int) -> Done:
    try:
        deciding.cancel_run(visit.actor, id, force=bool(form["force"]))
    except Conflict as ended:
        return Done(visit.url("run", id), ended.message, failed=True)
    return Done(visit.url("run", id))


def _neighbours(visit: Visit, run: Run) -> dict[str, Any]:
    conversation = access.list_runs(visit.tenant).filter(conversation_id=run.conversation_id)
    return conversation.aggregate(
        earlier_run=Max("id", filter=Q(id__lt=run.id)), later_run=Min("id", filter=Q(id__gt=run.id))
    )


def _events(visit: Visit, run: Run) -> dict[str, Any]:
    after = min(visit.number("after"), run.last_sequence - 1)
    last = min(after + _EVENTS_PER_PAGE, run.last_sequence)
    size = Length("data") + Coalesce(Length("message"), Value(0))
    rows = history.list_events(run, after).filter(sequence__lte=last).annotate(size=size)
    small = {event.sequence: event for event in history.show_events(run, rows.filter(size__lte=INLINE_BYTES))}
    events = []
    for sequence, type, at, stored in rows.values_list("sequence", "type", "inserted_at", "size"):
        url = visit.url("event", run.id, sequence)
        body = payload(small[sequence].payload, url) if sequence in small else Payload(url, stored)
        events.append((sequence, type, at, body))
    return {
        "events": events,
        "after": after,
        "previous_after": max(after - _EVENTS_PER_PAGE, 0),
        "next_after": last if last < run.last_sequence else None,
        "last_after": (run.last_sequence - 1) // _EVENTS_PER_PAGE * _EVENTS_PER_PAGE,
    }
