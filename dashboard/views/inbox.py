"""The inbox: what waits for a person, and what people have decided."""

import json
from typing import Any

from django.db.models import Q

from handrail_server.dashboard.views.page import Done, Page, Part
from handrail_server.dashboard.views.shown.asks import show_ask
from handrail_server.dashboard.views.shown.gists import with_gists
from handrail_server.dashboard.views.shown.next_step import next_step
from handrail_server.dashboard.views.shown.transcript import read_transcript
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, history
from handrail_server.runs.models import Ask
from handrail_server.runs.outlook import outlooks

_PER_PAGE = 50
_LAST_PAGE = 1_000_000
_LAST_TURNS = 3


def inbox(visit: Visit, id: int | None = None) -> Page:
    """Without an id the first ask is open beside the list, and stays so when the list changes."""
    listing = _listing(visit)
    ask: Ask | None
    if id is not None:
        ask = access.get_ask(visit.tenant, id)
    else:
        first = visit.number("first") if "first" in visit.query else next((row.id for row in listing["rows"]), 0)
        ask = access.list_asks(visit.tenant).filter(id=first).first()
    return Page(
        "inbox/page.html",
        "Inbox",
        "inbox",
        {**listing, **(_detail(visit, ask) if ask else {}), "picked": id is not None},
        ("inbox/tabs.html", "inbox/list.html", "inbox/detail.html"),
        pinned={} if id else {"first": ask.id if ask else "none"},
        tree=ask.root_run_id if ask else None,
    )


def to_ask(visit: Visit, id: int) -> Done:
    return Done(visit.url("ask", access.get_ask(visit.tenant, id).id))


def outcome(visit: Visit, id: int) -> Part:
    return Part("asks/outcome.html", {"ask": show_ask(visit, access.get_ask(visit.tenant, id))})


def _listing(visit: Visit) -> dict[str, Any]:
    decided = visit.query.get("show") == "decided"
    asks = access.list_asks(visit.tenant, None if decided else "open")
    if decided:
        asks = asks.exclude(status="open").order_by("-decided_at", "-id")
    number = min(visit.number("page") or 1, _LAST_PAGE)
    columns = ("kind", "status", "tool", "inserted_at", "expires_at", "decided_at", "decided_by", "run__name")
    light = asks.select_related(None).select_related("run").only(*columns)
    light = light.annotate(is_edited=Q(edited_arguments__isnull=False))
    rows = with_gists(light[(number - 1) * _PER_PAGE : number * _PER_PAGE + 1])
    return {
        "decided": decided,
        "rows": rows[:_PER_PAGE],
        "previous_page": number - 1,
        "next_page": number + 1 if len(rows) > _PER_PAGE else None,
        "next_step": None if rows else next_step(visit),
    }


def _detail(visit: Visit, ask: Ask) -> dict[str, Any]:
    run = ask.run
    names = dict(access.list_runs(visit.tenant).filter(id__in=[*run.lineage, run.id]).values_list("id", "name"))
    transcript = read_transcript(visit, run, _LAST_TURNS, _asked_at(ask))
    return {
        "ask": show_ask(visit, ask),
        "run": run,
        "metadata": json.dumps(run.metadata, ensure_ascii=False) if run.metadata else "",
        "run_state": outlooks(visit.tenant.id, [run])[run.id].state,
        "ancestry": [(id, names[id]) for id in (*run.lineage, run.id)],
        "transcript": transcript,
        "asked_call": transcript.call(ask.tool_call_id),
    }


def _asked_at(ask: Ask) -> int:
    """The sequence of the event that the ask is about. An open one is near the end, so the search begins there."""
    events = history.list_events(ask.run)
    if ask.tool_call_id:
        events = events.filter(type="tool_call", data__contains=f'"{ask.tool_call_id}"')
    else:
        events = events.filter(type="waiting_for_user", data__contains=f'"ask_id":{ask.id},')
    return events.values_list("sequence", flat=True).last() or 0
