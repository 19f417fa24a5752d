"""Taking an ask's form: a reply, a verdict on a call, or an edit that is to be looked over first."""

from dataclasses import dataclass
from typing import Any

from handrail.wire import to_json
from handrail_server.dashboard.views.batches import Line, for_each_picked
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.page import Again, Done
from handrail_server.dashboard.views.shown.approvals import read_edit
from handrail_server.dashboard.views.shown.arguments import show_changes
from handrail_server.dashboard.views.shown.limits import UNITS, read_limits
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.runs import access, deciding
from handrail_server.runs.models import Ask
from handrail_server.tenants.receipts import make_ticket
from handrail_server.tenants.refusals import Conflict, Forbidden, Invalid, Refusal
from handrail_server.tenants.roles import Permission

_OUTCOMES: dict[str, dict[str, deciding.Outcome]] = {
    "approval": {"approve": "approved", "deny": "denied"},
    "lost_call": {"again": "approved", "record": "answered", "fail": "denied"},
    "limit": {"raise": "approved", "stop": "denied"},
}
_FIELDS = {"answer": "text", "reason": "text", "choice": "choice", "verdict": "verdict", "arguments": "arguments"}
_FIELDS |= {name: name for name in UNITS}


@dataclass(frozen=True)
class _Decision:
    outcome: deciding.Outcome
    text: str
    arguments: dict[str, Any] | None = None


def decide(visit: Visit, form: Form, id: int) -> Done | Again:
    ask = access.get_ask(visit.tenant, id)
    here = visit.url("run", run_id) if (run_id := number_or_zero(form["run"])) else visit.url("ask", id)
    try:
        if ask.kind == "approval" and form["verdict"] == "review":
            _require_reviewable(visit, ask, form["arguments"])
            return Again(here, Draft(f"ask-{id}", dict(form)))
        decision = _decision(ask, form)
        # The same decision sent twice, as by a double click, is no conflict with oneself.
        ticket = make_ticket(visit.actor, visit.path, to_json(decision), None)
        deciding.decide_ask(
            visit.actor, id, decision.outcome, decision.text, ticket=ticket, arguments=decision.arguments
        )
    except Refusal as refusal:
        draft = _draft(visit, ask, form, refusal)
        # A run's page shows open asks only.
        return Again(here if access.get_ask(visit.tenant, id).status == "open" else visit.url("ask", id), draft)
    if form["then"] != "next" or run_id:
        return Done(here)
    waiting = access.list_asks(visit.tenant, "open").values_list("id", flat=True)
    following = waiting.filter(id__gt=id).first() or waiting.first()
    return Done(visit.url("ask", following) if following else visit.url("inbox"), _notice(ask, decision))


def deny_picked(visit: Visit, form: Form) -> Done | Again:
    def deny(id: int) -> Line:
        deciding.decide_ask(visit.actor, id, "denied", form["reason"])
        return Line(id)

    return for_each_picked(visit, form, "inbox", "Denied", "ask", deny)


def _notice(ask: Ask, decision: _Decision) -> str:
    if ask.kind == "limit":
        return f"{'Raised the limit for' if decision.outcome == 'approved' else 'Stopped'} {ask.run.name}."
    done = f"{decision.outcome.capitalize()} {ask.tool} for" if ask.kind == "approval" else "Sent to"
    return f"{done} {ask.run.name}."


def _require_reviewable(visit: Visit, ask: Ask, text: str) -> None:
    visit.actor.require(Permission.OPERATE)
    if ask.status != "open":
        raise Conflict(f"Ask {ask.id} is closed.")
    if not show_changes(ask.arguments, read_edit(text)):
        raise Invalid.field("arguments", "Nothing has changed. Go back to approve the call as it is.")


def _decision(ask: Ask, form: Form) -> _Decision:
    if ask.kind != "question":
        if (outcome := _OUTCOMES[ask.kind].get(form["verdict"])) is None:
            raise Invalid.field("verdict", f"Choose what to do with the {'call' if ask.tool else 'limit'}.")
        if form["verdict"] == "raise":
            return _Decision(outcome, "", read_limits(ask, form))
        is_edited = form["verdict"] == "approve" and "arguments" in form
        return _Decision(outcome, form["text"], read_edit(form["arguments"]) if is_edited else None)
    if not ask.choices:
        return _Decision("answered", form["text"])
    # A choice is sent by its number, since browsers change the line breaks in a value.
    if not 0 < (number := number_or_zero(form["choice"])) <= len(ask.choices):
        raise Invalid.field("choice", "Pick one of the choices.")
    return _Decision("answered", ask.choices[number - 1])


def _draft(visit: Visit, ask: Ask, form: Form, refusal: Refusal) -> Draft:
    # An edit can bring in a rule with other approvers. Unlike a role, that is something to correct.
    if isinstance(refusal, Forbidden) and visit.actor.may(Permission.OPERATE):
        return Draft(f"ask-{ask.id}", dict(form), problem=refusal.message, status=refusal.status)
    if isinstance(refusal, Invalid) and ask.kind in ("approval", "limit") and "verdict" in refusal.fields:
        return refused(f"ask-{ask.id}", form, refusal, {})
    return refused(f"ask-{ask.id}", form, refusal, _FIELDS)
