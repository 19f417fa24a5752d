from dataclasses import dataclass
from typing import Any

from django.conf import settings

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.forms.parsing import read_json_field
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.inbox.presenters.arguments import show_changes
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.models import Ask
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Permission

_OUTCOMES: dict[str, dict[str, ask_actions.Outcome]] = {
    "approval": {"approve": "approved", "deny": "denied"},
    "lost_call": {"again": "approved", "record": "answered", "fail": "denied"},
    "limit": {"raise": "approved", "stop": "denied"},
}


@dataclass(frozen=True)
class Decision:
    outcome: ask_actions.Outcome
    text: str
    arguments: dict[str, Any] | None = None


def require_reviewable(visit: Visit, ask: Ask, text: str) -> None:
    visit.actor.require(Permission.OPERATE)
    if ask.status != "open":
        raise Conflict(f"Ask {ask.id} is closed.")
    if not show_changes(ask.arguments, read_edited_arguments(text)):
        raise Invalid.field("arguments", "Nothing has changed. Go back to approve the call as it is.")


def read_decision(ask: Ask, form: Form) -> Decision:
    if ask.kind != "question":
        if (outcome := _OUTCOMES[ask.kind].get(form["verdict"])) is None:
            raise Invalid.field("verdict", f"Choose what to do with the {'call' if ask.tool else 'limit'}.")
        if form["verdict"] == "raise":
            return Decision(outcome, "", read_limits(ask, form))
        is_edited = form["verdict"] == "approve" and "arguments" in form
        return Decision(outcome, form["text"], read_edited_arguments(form["arguments"]) if is_edited else None)
    if not ask.choices:
        return Decision("answered", form["text"])
    # A choice is sent by its number, since browsers change the line breaks in a value.
    if not 0 < (number := number_or_zero(form["choice"])) <= len(ask.choices):
        raise Invalid.field("choice", "Pick one of the choices.")
    return Decision("answered", ask.choices[number - 1])


def read_edited_arguments(text: str) -> dict[str, Any]:
    settings.LIMITS.require("message_bytes", "edit", text)
    if not isinstance(edited := read_json_field("arguments", text, exact=True), dict):
        raise Invalid.field("arguments", "must be a JSON object, in braces.")
    return edited


COST_LIMIT = "max_cost_usd"

LIMIT_UNITS = {
    "max_requests": "model requests",
    "max_tool_calls": "tool calls",
    "max_tokens": "tokens",
    COST_LIMIT: "US dollars",
}


def read_limits(ask: Ask, form: Form) -> dict[str, Any]:
    limits = {
        name: (parsing.usd if name == COST_LIMIT else parsing.whole_number)(name, form[name]) for name in ask.arguments
    }
    if empty := [name for name, value in limits.items() if value is None]:
        raise Invalid({name: ["must not be empty"] for name in empty})
    return limits
