"""Reads the form of an ask: the reply to a question, the verdict on a call, or a higher usage limit."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.parsing import read_json_field
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.inbox.presenters.arguments import show_changes
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.models import Ask
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, RequestError
from handrail_server.tenants.roles import Permission

COST_LIMIT = "max_cost_usd"
LIMIT_UNITS = {
    "max_requests": "model requests",
    "max_tool_calls": "tool calls",
    "max_tokens": "tokens",
    COST_LIMIT: "US dollars",
}
_OUTCOMES: dict[str, dict[str, ask_actions.Outcome]] = {
    "approval": {"approve": "approved", "deny": "denied"},
    "lost_call": {"again": "approved", "record": "answered", "fail": "denied"},
    "limit": {"raise": "approved", "stop": "denied"},
}
"""For each kind of ask, the outcome that each value of the field `verdict` gives."""
_FIELDS = {
    "answer": "text",
    "reason": "text",
    **{name: name for name in ("choice", "verdict", "arguments", *LIMIT_UNITS)},
}
"""The form's field for each key that an error of `decide_ask` may name."""


@dataclass(frozen=True)
class Decision:
    outcome: ask_actions.Outcome
    text: str
    arguments: dict[str, Any] | None = None
    """The edited arguments of a call, or the new limits."""


def read_decision(ask: Ask, form: Form) -> Decision:
    if ask.kind != "question":
        if (outcome := _OUTCOMES[ask.kind].get(form["verdict"])) is None:
            raise Invalid.field("verdict", f"Choose what to do with the {'call' if ask.tool else 'limit'}.")
        if form["verdict"] == "raise":
            return Decision(outcome, "", _read_limits(ask, form))
        is_edited = form["verdict"] == "approve" and "arguments" in form
        return Decision(outcome, form["text"], read_edited_arguments(form["arguments"]) if is_edited else None)
    if not ask.choices:
        return Decision("answered", form["text"])
    # The form sends a choice's number, because browsers change the line breaks in a value.
    if not 0 < (number := number_or_zero(form["choice"])) <= len(ask.choices):
        raise Invalid.field("choice", "Pick one of the choices.")
    return Decision("answered", ask.choices[number - 1])


def read_edited_arguments(text: str) -> dict[str, Any]:
    settings.LIMITS.require("message_bytes", "edit", text)
    if not isinstance(edited := read_json_field("arguments", text, exact=True), dict):
        raise Invalid.field("arguments", "must be a JSON object, in braces.")
    return edited


def require_reviewable(visit: Visit, ask: Ask, text: str) -> None:
    """Checks an edit of a call's arguments before the page shows its differences."""
    visit.actor.require(Permission.OPERATE)
    if ask.status != "open":
        raise Conflict(f"Ask {ask.id} is closed.")
    if not show_changes(ask.arguments, read_edited_arguments(text)):
        raise Invalid.field("arguments", "Nothing has changed. Go back to approve the call as it is.")


def draft_for_error(visit: Visit, ask: Ask, form: Form, error: RequestError) -> Draft:
    # Edited arguments can match a rule with other approvers. The member can correct that, so the form is shown again.
    if isinstance(error, Forbidden) and visit.actor.may(Permission.OPERATE):
        return Draft(f"ask-{ask.id}", dict(form), problem=error.message, status=error.status)
    if isinstance(error, Invalid) and ask.kind in ("approval", "limit") and "verdict" in error.fields:
        return draft_with_errors(f"ask-{ask.id}", form, error, {})
    return draft_with_errors(f"ask-{ask.id}", form, error, _FIELDS)


def _read_limits(ask: Ask, form: Form) -> dict[str, Any]:
    limits = {name: parsing.usage_limit(name, form[name]) for name in ask.arguments}
    if empty := [name for name, value in limits.items() if value is None]:
        raise Invalid({name: ["must not be empty"] for name in empty})
    return limits
