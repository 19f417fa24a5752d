"""The inbox: what waits for a person, and what people have decided.

JOINED: Taking an ask's form: a reply, a verdict on a call, or an edit that is to be looked over first.
"""

import json
from typing import Any

from django.db.models import Q

from handrail.wire import to_json
from handrail_server.dashboard.pages.base.bulk_actions import RowResult, apply_to_ticked_rows
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Partial, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.components.payloads import full_text_partial
from handrail_server.dashboard.pages.inbox.forms import (
    LIMIT_UNITS,
    Decision,
    read_decision,
    require_reviewable,
)
from handrail_server.dashboard.pages.inbox.presenters.asks import show_ask, with_gists
from handrail_server.dashboard.pages.runs.presenters.transcript import read_transcript
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.status import statuses_of
from handrail_server.tenants.base.errors import Forbidden, Invalid, RequestError
from handrail_server.tenants.base.idempotency import make_idempotency_key
from handrail_server.tenants.roles import Permission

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


def redirect_to_ask(visit: Visit, id: int) -> Redirect:
    return Redirect(visit.url("ask", access.get_ask(visit.tenant, id).id))


def outcome_partial(visit: Visit, id: int) -> Partial:
    return Partial("asks/outcome.html", {"ask": show_ask(visit, access.get_ask(visit.tenant, id))})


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
        "run_state": statuses_of(visit.tenant.id, [run])[run.id].state,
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


_FIELDS = {"answer": "text", "reason": "text", "choice": "choice", "verdict": "verdict", "arguments": "arguments"}
_FIELDS |= {name: name for name in LIMIT_UNITS}


def decide(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    ask = access.get_ask(visit.tenant, id)
    here = visit.url("run", run_id) if (run_id := number_or_zero(form["run"])) else visit.url("ask", id)
    try:
        if ask.kind == "approval" and form["verdict"] == "review":
            require_reviewable(visit, ask, form["arguments"])
            return Redisplay(here, Draft(f"ask-{id}", dict(form)))
        decision = read_decision(ask, form)
        # The same decision sent twice, as by a double click, is no conflict with oneself.
        idempotency_key = make_idempotency_key(visit.actor, visit.path, to_json(decision), None)
        ask_actions.decide_ask(
            visit.actor,
            id,
            decision.outcome,
            decision.text,
            idempotency_key=idempotency_key,
            arguments=decision.arguments,
        )
    except RequestError as refusal:
        draft = draft_for_error(visit, ask, form, refusal)
        # A run's page shows open asks only.
        return Redisplay(here if access.get_ask(visit.tenant, id).status == "open" else visit.url("ask", id), draft)
    if form["then"] != "next" or run_id:
        return Redirect(here)
    waiting = access.list_asks(visit.tenant, "open").values_list("id", flat=True)
    following = waiting.filter(id__gt=id).first() or waiting.first()
    return Redirect(visit.url("ask", following) if following else visit.url("inbox"), _notice(ask, decision))


def deny_ticked(visit: Visit, form: Form) -> Redirect | Redisplay:
    def deny(id: int) -> RowResult:
        ask_actions.decide_ask(visit.actor, id, "denied", form["reason"])
        return RowResult(id)

    return apply_to_ticked_rows(visit, form, "inbox", "Denied", "ask", deny)


def _notice(ask: Ask, decision: Decision) -> str:
    if ask.kind == "limit":
        return f"{'Raised the limit for' if decision.outcome == 'approved' else 'Stopped'} {ask.run.name}."
    done = f"{decision.outcome.capitalize()} {ask.tool} for" if ask.kind == "approval" else "Sent to"
    return f"{done} {ask.run.name}."


def draft_for_error(visit: Visit, ask: Ask, form: Form, refusal: RequestError) -> Draft:
    # An edit can bring in a rule with other approvers. Unlike a role, that is something to correct.
    if isinstance(refusal, Forbidden) and visit.actor.may(Permission.OPERATE):
        return Draft(f"ask-{ask.id}", dict(form), problem=refusal.message, status=refusal.status)
    if isinstance(refusal, Invalid) and ask.kind in ("approval", "limit") and "verdict" in refusal.fields:
        return draft_with_errors(f"ask-{ask.id}", form, refusal, {})
    return draft_with_errors(f"ask-{ask.id}", form, refusal, _FIELDS)


def ask_text_partial(visit: Visit, id: int) -> Partial:
    ask = access.get_ask(visit.tenant, id)
    texts = {"question": ask.question, "answer": ask.answer}
    return full_text_partial(visit, {**texts, "arguments": ask.arguments, "edit": ask.edited_arguments})


def ask_text(visit: Visit, id: int) -> Page:
    context = {**ask_text_partial(visit, id).context, "up": visit.url("ask", id), "up_label": f"Ask #{id}"}
    return Page("whole_text/page.html", visit.query["part"].capitalize(), "inbox", context)
