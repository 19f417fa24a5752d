"""The inbox: the list of open or decided asks, one ask beside it, and deciding asks."""

import json
from math import ceil
from typing import Any

from django.db.models import Q
from django.http import QueryDict

from handrail_server.dashboard.pages.base.bulk_actions import RowResult, apply_to_ticked_rows
from handrail_server.dashboard.pages.base.forms.form import Refused, submitting
from handrail_server.dashboard.pages.base.forms.submissions import idempotency_key
from handrail_server.dashboard.pages.base.responses import Page, Partial, Redirect, Redisplay
from handrail_server.dashboard.pages.base.tenant_view import resolve_address
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.components.payloads import full_text_page, full_text_partial
from handrail_server.dashboard.pages.files.forms import sending
from handrail_server.dashboard.pages.inbox.approval_form import ApprovalForm
from handrail_server.dashboard.pages.inbox.forms import AnswerForm, AskForm, Decision, DenyTickedForm
from handrail_server.dashboard.pages.inbox.presenters.asks import form_for, show_ask, with_gists
from handrail_server.dashboard.pages.runs.presenters.transcript import read_transcript
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access
from handrail_server.runs.queries.ask_origin import event_sequence
from handrail_server.runs.queries.status import statuses_of
from handrail_server.tenants.base.errors import Conflict, Forbidden, NotFound
from handrail_server.tenants.roles import Permission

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


def decide(visit: Visit, posted: QueryDict, id: int) -> Redirect | Redisplay:
    """Handles the form of an ask, from the inbox or from its card on another page."""
    ask = access.get_ask(visit.tenant, id)
    visit.actor.require(Permission.ANSWER if ask.kind == "question" else Permission.OPERATE)
    form, card_page = form_for(ask, posted), _page_of_card(visit)
    url = card_page or visit.here()
    try:
        with sending(visit, form, url) if isinstance(form, AnswerForm) else submitting(form, url):
            if isinstance(form, ApprovalForm) and not form.decides():
                if ask.status != "open":
                    raise Conflict(f"Ask {id} is closed.")
                return Redisplay(url, form=form.redrawn())
            decision = _send_decision(visit, posted, form)
    except Refused:
        # Other pages show only open asks, so the inbox answers for one that has closed.
        is_open = access.get_ask(visit.tenant, id).status == "open"
        return Redisplay(card_page if card_page and is_open else visit.here(), form=form)
    if card_page:
        return Redirect(card_page)
    waiting = access.list_asks(visit.tenant, "open").values_list("id", flat=True)
    if posted.get("then") != "next":
        about_same_call = waiting.filter(run=ask.run_id, tool_call_id=ask.tool_call_id, id__gt=id)
        if ask.kind == "approval" and decision.arguments is not None and (successor := about_same_call.first()):
            return Redirect(visit.url("ask", successor), _notice(ask, decision))
        return Redirect(visit.here(page=_page_parameter(min(visit.number("page"), ceil(waiting.count() / _PER_PAGE)))))
    if next_id := waiting.filter(id__gt=id).first() or waiting.exclude(id=id).first():
        page = _page_parameter(waiting.filter(id__lt=next_id).count() // _PER_PAGE + 1)
        return Redirect(visit.url("ask", next_id, page=page), _notice(ask, decision))
    return Redirect(visit.url("inbox"), _notice(ask, decision))


def deny_ticked(visit: Visit, posted: QueryDict) -> Redirect | Redisplay:
    def deny(id: int) -> RowResult:
        key = idempotency_key(visit, posted, row=id)
        ask_actions.decide_ask(visit.actor, id, "denied", typed["reason"], idempotency_key=key)
        return RowResult(id)

    form = DenyTickedForm(posted)
    with submitting(form, visit.url_with_same_query("inbox")) as typed:
        return apply_to_ticked_rows(visit, posted, "inbox", "Denied", "ask", deny, form)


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
    text, title = ask_text_partial(visit, id), visit.query["part"].capitalize()
    return full_text_page(text, title, "inbox", up=visit.url("ask", id), up_label=f"Ask #{id}")


def _send_decision(visit: Visit, posted: QueryDict, form: AskForm) -> Decision:
    decision, key = form.decision(), idempotency_key(visit, posted)
    try:
        ask_actions.decide_ask(
            visit.actor,
            form.ask.id,
            decision.outcome,
            decision.text,
            idempotency_key=key,
            arguments=decision.arguments,
            files=decision.files,
        )
    except Forbidden as error:
        # Edited arguments can match a rule with other approvers. The member can correct that, so the form comes back.
        form.add_refusal(error)
        raise Refused(form, visit.here()) from error
    return decision


def _page_of_card(visit: Visit) -> str:
    """The URL of the page whose card was posted. Empty if the form is the inbox's own.

    It is in the query and not in a field, because the form's draft is restored on every page that shows the ask.
    """
    if (back := visit.query.get("back", "")).startswith("/t/"):
        try:
            if resolve_address(back).slug == visit.tenant.slug:
                return back
        except NotFound:
            pass
    return visit.url("run", run_id) if (run_id := visit.number("run")) else ""


def _page_parameter(number: int) -> int | None:
    return number if number > 1 else None


def _list_context(visit: Visit) -> dict[str, Any]:
    decided = visit.query.get("show") == "decided"
    asks = access.list_asks(visit.tenant, None if decided else "open")
    if decided:
        asks = asks.exclude(status="open").order_by("-decided_at", "-id")
    number = min(visit.number("page") or 1, _MAX_PAGE)
    columns = (
        "kind",
        "status",
        "tool",
        "describe",
        "audience",
        "approvals",
        "inserted_at",
        "expires_at",
        "decided_at",
        "decided_by",
        "run__name",
    )
    slim = asks.select_related(None).select_related("run").only(*columns)
    slim = slim.annotate(is_edited=Q(edited_arguments__isnull=False))
    rows = with_gists(slim[(number - 1) * _PER_PAGE : number * _PER_PAGE + 1])
    return {
        "decided": decided,
        "deny_form": visit.submitted_as(DenyTickedForm) or DenyTickedForm(),
        "rows": rows[:_PER_PAGE],
        "previous_page": number - 1,
        "next_page": number + 1 if len(rows) > _PER_PAGE else None,
        "next_step": None if rows else next_step(visit),
    }


def _detail_context(visit: Visit, ask: Ask) -> dict[str, Any]:
    run = ask.run
    names = dict(access.list_runs(visit.tenant).filter(id__in=[*run.lineage, run.id]).values_list("id", "name"))
    transcript = read_transcript(visit, run, _LAST_TURNS, event_sequence(ask))
    return {
        "ask": show_ask(visit, ask),
        "run": run,
        "metadata": json.dumps(run.metadata, ensure_ascii=False) if run.metadata else "",
        "run_state": statuses_of(visit.tenant.id, [run])[run.id].state,
        "ancestry": [(id, names[id]) for id in (*run.lineage, run.id)],
        "transcript": transcript,
        "asked_call": transcript.call(ask.tool_call_id),
    }


def _notice(ask: Ask, decision: Decision) -> str:
    ask.refresh_from_db(fields=["status"])
    if decision.outcome == "approved" and ask.status in ("open", "superseded"):
        return f"Your approval of {ask.tool} is recorded. The call waits for others to approve."
    if ask.kind == "limit":
        return f"{'Raised the limit for' if decision.outcome == 'approved' else 'Stopped'} {ask.run.name}."
    done = f"{decision.outcome.capitalize()} {ask.tool} for" if ask.kind == "approval" else "Sent to"
    return f"{done} {ask.run.name}."
