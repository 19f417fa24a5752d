"""The chat beside an agent's editor.

The query parameter `chat` is the conversation's key. The conversation doesn't exist until its first message is sent.
"""

import re
import secrets
from dataclasses import dataclass, replace

import msgspec

from handrail_server.agents import actions
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Redirect, Redisplay, StreamedCall
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.inbox.presenters.asks import ShownAsk, show_ask
from handrail_server.dashboard.pages.runs.presenters.status_line import StatusLine, status_line_for
from handrail_server.dashboard.pages.runs.presenters.transcript import Transcript, read_transcript
from handrail_server.runs.actions import messages as message_actions
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import open_asks_under, statuses_of
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Permission

_KEY = re.compile(r"chat-[0-9a-f]{16}")
_RUNS_SHOWN = 8
_TURNS_PER_RUN = 12
_ASKS_SHOWN = 5


@dataclass(frozen=True)
class Chat:
    key: str
    draft: Draft
    once: str
    """The value of the form's hidden field `once`. It changes with each run."""
    exchanges: tuple[tuple[Run, Transcript], ...] = ()
    """The latest runs, oldest first, each with its last turns."""
    earlier_run: int | None = None
    """The id of the newest run that is left out."""
    state: str = ""
    status_line: StatusLine | None = None
    asks: tuple[ShownAsk, ...] = ()
    more_asks: int = 0
    writing: StreamedCall | None = None

    @property
    def latest(self) -> Run | None:
        return self.exchanges[-1][0] if self.exchanges else None


def with_conversation(visit: Visit) -> Visit:
    """The same visit with a conversation key in its query: a new key, if it had none."""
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
    run_status, asks, live = statuses_of(visit.tenant.id, [latest])[latest.id], open_asks_under(latest), state.live_run
    return replace(
        chat,
        once=str(latest.id),
        exchanges=tuple((run, read_transcript(visit, run, _TURNS_PER_RUN)) for run in runs),
        earlier_run=found[_RUNS_SHOWN].id if found[_RUNS_SHOWN:] else None,
        state=run_status.state,
        status_line=status_line_for(latest, run_status, state),
        asks=tuple(show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]),
        more_asks=len(asks[_ASKS_SHOWN:]),
        writing=StreamedCall.of(live, run_status) if live and live.id == latest.id else None,
    )


def send(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    """The view that the message box posts to."""
    visit.actor.require(Permission.SEND)
    agent, key = actions.get_agent(visit.tenant, id), with_conversation(visit).query["chat"]
    back = visit.url("agent", agent.id, chat=key)
    idempotency_key = visit.idempotency_key(key, form["once"], form["message"])
    try:
        # Without `if_busy`, the message could answer a question that the sender hasn't seen yet.
        data = {"content": form["message"], "conversation_key": key, "if_busy": "reject"}
        message_actions.send_message(visit.actor, agent.id, parse(message_actions.NewMessage, data), idempotency_key)
    except RequestError as error:
        return Redisplay(back, draft_with_errors("chat", form, error, {"content": "message"}))
    return Redirect(back)
