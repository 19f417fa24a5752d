"""Sending an agent a message: the form that starts a run, and the follow-up box under a run that has ended."""

import secrets

from handrail_server.agents import actions
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.policies.schema import UsageLimits
from handrail_server.runs.actions import messages as message_actions
from handrail_server.runs.queries import access
from handrail_server.tenants.base.errors import Conflict, Invalid, RequestError
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Permission

_LIMITS = {
    "max_requests": "Model calls",
    "max_tool_calls": "Tool calls",
    "max_tokens": "Tokens",
    "max_cost_usd": "Cost in US dollars",
}
_FIELDS = {"content": "message", "conversation_key": "key", "agent": "agent", "model": "agent"} | {
    name: name for name in (*_LIMITS, "on_limit")
}


def new_run(visit: Visit) -> Page:
    visit.actor.require(Permission.SEND)
    options = []
    for agent in actions.list_agents(visit.tenant):
        model = agent.definition.get("model") or visit.default_model
        label = f"{model} (scripted)" if model in visit.scripted_models else model or "no model"
        options.append((str(agent.id), f"{agent.name} · {label}"))
    context = {
        "draft": visit.draft if visit.draft.form else Draft(values={"agent": visit.query.get("agent", "")}),
        "agents": options,
        "limits": _LIMITS.items(),
        "at_a_limit": [("fail", "Fail the run"), ("ask", "Ask an admin for more")],
        "has_limits": any(visit.draft.values.get(name) for name in _LIMITS),
        "once": secrets.token_hex(8),
        "next_step": None if options else next_step(visit),
    }
    return Page("runs/new.html", "Start a run", "runs", context)


def start(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.SEND)
    try:
        if not (agent_id := number_or_zero(form["agent"])):
            raise Invalid.field("agent", "Pick an agent.")
        key, once = form["key"].strip() or None, form["once"] or secrets.token_hex()
        return _send(visit, agent_id, form["message"], key, once, _read_limits(form))
    except RequestError as error:
        return Redisplay(visit.url("run-new"), draft_with_errors("start", form, error, _FIELDS))


def follow_up(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    visit.actor.require(Permission.SEND)
    run = access.get_run(visit.tenant, id)
    if run.conversation.key is None:
        raise Conflict("Only a child's parent can send it a new message.")
    try:
        return _send(visit, run.agent_id, form["message"], run.conversation.key, once=str(id))
    except RequestError as error:
        return Redisplay(visit.url("run", id), draft_with_errors("follow-up", form, error, {"content": "message"}))


def _read_limits(form: Form) -> UsageLimits | None:
    typed = {name: parsing.usage_limit(name, form[name]) for name in _LIMITS}
    given = {name: limit for name, limit in typed.items() if limit is not None}
    return parse(UsageLimits, {**given, "on_limit": form["on_limit"] or "fail"}) if given else None


def _send(
    visit: Visit, agent_id: int, text: str, key: str | None, once: str, limits: UsageLimits | None = None
) -> Redirect:
    # Without `if_busy`, a message to a busy conversation could answer a question that its sender never saw.
    message = parse(
        message_actions.NewMessage, {"content": text, "conversation_key": key, "if_busy": "reject", "limits": limits}
    )
    idempotency_key = visit.idempotency_key(once, agent_id, key, text, limits)
    return Redirect(visit.url("run", message_actions.send_message(visit.actor, agent_id, message, idempotency_key)))
