"""The inbox: the list of open or decided asks, one ask beside it, and deciding asks."""

import json
from typing import Any

from django.db.models import Q

from handrail.wire import to_json
from handrail_server.dashboard.pages.base.bulk_actions import RowResult, apply_to_ticked_rows
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.dashboard.pages.base.responses import Page, Partial, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.components.payloads import full_text_partial
from handrail_server.dashboard.pages.inbox.forms import (
    Decision,
    draft_for_error,
    read_decision,
    require_reviewable,
)
from handrail_server.dashboard.pages.inbox.presenters.asks import show_ask, with_gists
from handrail_server.dashboard.pages.runs.presenters.transcript import read_transcript
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.status import statuses_of
from handrail_server.tenants.base.errors import RequestError

_PER_PAGE = 50
_MAX_PAGE = 1_000_000
_LAST_TURNS = 3


def inbox(visit: Visit, id: int | None = None) -> Page:
    """Without an id, the first ask is shown beside the list. It is pinned, so it stays there when the list changes."""
    listing = _list_context(visit)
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
        {**listing, **(_detail_context(visit, ask) if ask else {}), "picked": id is not None},
        ("inbox/tabs.html", "inbox/list.html", "inbox/detail.html"),
        pinned={} if id else {"first": ask.id if ask else "none"},
        tree=ask.root_run_id if ask else None,
    )


def decide(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    """Handles the form of an ask, from the inbox or from the page of a run.

    The verdict `review` decides nothing. It shows the differences of an edit, which can then be approved.
    """
    ask = access.get_ask(visit.tenant, id)
    back = visit.url("run", run_id) if (run_id := number_or_zero(form["run"])) else visit.url("ask", id)
    try:
        if ask.kind == "approval" and form["verdict"] == "review":
            require_reviewable(visit, ask, form["arguments"])
            return Redisplay(back, Draft(f"ask-{id}", dict(form)))
        decision = read_decision(ask, form)
        # With this key, a double click doesn't fail with "already decided".
        key = visit.idempotency_key(to_json(decision))
        ask_actions.decide_ask(
            visit.actor, id, decision.outcome, decision.text, idempotency_key=key, arguments=decision.arguments
        )
    except RequestError as error:
        draft = draft_for_error(visit, ask, form, error)
        # A run's page shows only open asks, so the error about a closed one is shown in the inbox.
        return Redisplay(back if access.get_ask(visit.tenant, id).status == "open" else visit.url("ask", id), draft)
    if form["then"] != "next" or run_id:
        return Redirect(back)
    waiting = access.list_asks(visit.tenant, "open").values_list("id", flat=True)
    next_id = waiting.filter(id__gt=id).first() or waiting.first()
    return Redirect(visit.url("ask", next_id) if next_id else visit.url("inbox"), _notice(ask, decision))


def deny_ticked(visit: Visit, form: Form) -> Redirect | Redisplay:
    def deny(id: int) -> RowResult:
        ask_actions.decide_ask(visit.actor, id, "denied", form["reason"])
        return RowResult(id)

    return apply_to_ticked_rows(visit, form, "inbox", "Denied", "ask", deny)


def outcome_partial(visit: Visit, id: int) -> Partial:
    """Who decided an ask. A page loads this when the ask closes while someone is typing into its form."""
    return Partial("inbox/ask/outcome.html", {"ask": show_ask(visit, access.get_ask(visit.tenant, id))})


def redirect_to_ask(visit: Visit, id: int) -> Redirect:
    """Answers the URL of `outcome_partial` when it is opened without htmx."""
    return Redirect(visit.url("ask", access.get_ask(visit.tenant, id).id))


def ask_text_partial(visit: Visit, id: int) -> Partial:
    """The full text of one part of an ask, which its page had left out."""
    ask = access.get_ask(visit.tenant, id)
    texts = {"question": ask.question, "answer": ask.answer}
    return full_text_partial(visit, {**texts, "arguments": ask.arguments, "edit": ask.edited_arguments})


def ask_text(visit: Visit, id: int) -> Page:
    """The same text on a page of its own, for browsers without JavaScript."""
    context = {**ask_text_partial(visit, id).context, "up": visit.url("ask", id), "up_label": f"Ask #{id}"}
    return Page("base/full_text_page.html", visit.query["part"].capitalize(), "inbox", context)


def _list_context(visit: Visit) -> dict[str, Any]:
    decided = visit.query.get("show") == "decided"
    asks = access.list_asks(visit.tenant, None if decided else "open")
    if decided:
        asks = asks.exclude(status="open").order_by("-decided_at", "-id")
    number = min(visit.number("page") or 1, _MAX_PAGE)
    columns = ("kind", "status", "tool", "inserted_at", "expires_at", "decided_at", "decided_by", "run__name")
    slim = asks.select_related(None).select_related("run").only(*columns)
    slim = slim.annotate(is_edited=Q(edited_arguments__isnull=False))
    rows = with_gists(slim[(number - 1) * _PER_PAGE : number * _PER_PAGE + 1])
    return {
        "decided": decided,
        "rows": rows[:_PER_PAGE],
        "previous_page": number - 1,
        "next_page": number + 1 if len(rows) > _PER_PAGE else None,
        "next_step": None if rows else next_step(visit),
    }


def _detail_context(visit: Visit, ask: Ask) -> dict[str, Any]:
    run = ask.run
    names = dict(access.list_runs(visit.tenant).filter(id__in=[*run.lineage, run.id]).values_list("id", "name"))
    transcript = read_transcript(visit, run, _LAST_TURNS, _event_of(ask))
    return {
        "ask": show_ask(visit, ask),
        "run": run,
        "metadata": json.dumps(run.metadata, ensure_ascii=False) if run.metadata else "",
        "run_state": statuses_of(visit.tenant.id, [run])[run.id].state,
        "ancestry": [(id, names[id]) for id in (*run.lineage, run.id)],
        "transcript": transcript,
        "asked_call": transcript.call(ask.tool_call_id),
    }


def _event_of(ask: Ask) -> int:
    """The sequence number of the event that led to the ask. The search goes backwards, since an open ask is recent."""
    events = history.list_events(ask.run)
    if ask.tool_call_id:
        events = events.filter(type="tool_call", data__contains=f'"{ask.tool_call_id}"')
    else:
        events = events.filter(type="waiting_for_user", data__contains=f'"ask_id":{ask.id},')
    return events.values_list("sequence", flat=True).last() or 0


def _notice(ask: Ask, decision: Decision) -> str:
    if ask.kind == "limit":
        return f"{'Raised the limit for' if decision.outcome == 'approved' else 'Stopped'} {ask.run.name}."
    done = f"{decision.outcome.capitalize()} {ask.tool} for" if ask.kind == "approval" else "Sent to"
    return f"{done} {ask.run.name}."
