"""A conversation with an agent, beside its editor. The address names it, and it begins with its first message."""

import re
import secrets
from dataclasses import dataclass, replace

import msgspec

from handrail_server.agents import actions
from handrail_server.agents.models import Agent
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.page import Again, Done, Writing
from handrail_server.dashboard.views.shown.asks import ShownAsk, show_ask
from handrail_server.dashboard.views.shown.reasons import Reason, reason_for
from handrail_server.dashboard.views.shown.transcript import Transcript, read_transcript
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, messaging
from handrail_server.runs.engine.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.outlook import open_asks_under, outlooks
from handrail_server.tenants.receipts import make_ticket
from handrail_server.tenants.refusals import Refusal
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.strict import parse

_KEY = re.compile(r"chat-[0-9a-f]{16}")
_RUNS_SHOWN = 8
_TURNS_PER_RUN = 12
_ASKS_SHOWN = 5


@dataclass(frozen=True)
class Chat:
    key: str
    draft: Draft
    once: str
    exchanges: tuple[tuple[Run, Transcript], ...] = ()
    earlier_run: int | None = None
    state: str = ""
    reason: Reason | None = None
    asks: tuple[ShownAsk, ...] = ()
    more_asks: int = 0
    writing: Writing | None = None

    @property
    def latest(self) -> Run | None:
        return self.exchanges[-1][0] if self.exchanges else None


def with_conversation(visit: Visit) -> Visit:
    """The same visit, at an address that names a conversation: a new one, if it named none."""
    if _KEY.fullmatch(visit.query.get("chat", "")):
        return visit
    return replace(visit, query={**visit.query, "chat": f"chat-{secrets.token_hex(8)}"})


def read_chat(visit: Visit, agent: Agent) -> Chat:
    key = visit.query["chat"]
    chat = Chat(key, visit.draft.of("chat"), once="0")
    if (conversation := access.list_conversations(agent).filter(key=key).first()) is None:
        return chat
    found = list(conversation.runs.order_by("-id")[: _RUNS_SHOWN + 1])
    if not (runs := found[:_RUNS_SHOWN][::-1]):
        return chat
    latest, state = runs[-1], msgspec.json.decode(conversation.state, type=State)
    outlook, asks, live = outlooks(visit.tenant.id, [latest])[latest.id], open_asks_under(latest), state.live_run
    return replace(
        chat,
        once=str(latest.id),
        exchanges=tuple((run, read_transcript(visit, run, _TURNS_PER_RUN)) for run in runs),
        earlier_run=found[_RUNS_SHOWN].id if found[_RUNS_SHOWN:] else None,
        state=outlook.state,
        reason=reason_for(latest, outlook, state),
        asks=tuple(show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]),
        more_asks=len(asks[_ASKS_SHOWN:]),
        writing=Writing.by(live, outlook) if live and live.id == latest.id else None,
    )


def send(visit: Visit, form: Form, id: int) -> Done | Again:
    visit.actor.require(Permission.SEND)
    agent, key = actions.get_agent(visit.tenant, id), with_conversation(visit).query["chat"]
    back = visit.url("agent", agent.id, chat=key)
    # `once` names the form as it was shown, so that a double click starts one run.
    ticket = make_ticket(visit.actor, visit.path, repr((key, form["once"], form["message"])), None)
    try:
        # Without `if_busy`, the message could answer a question that its sender has yet to see.
        data = {"content": form["message"], "conversation_key": key, "if_busy": "reject"}
        messaging.send_message(visit.actor, agent.id, parse(messaging.NewMessage, data), ticket)
    except Refusal as refusal:
        return Again(back, refused("chat", form, refusal, {"content": "message"}))
    return Done(back)
