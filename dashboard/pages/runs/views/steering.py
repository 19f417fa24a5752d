"""Messages to a live run: steering it, and answering a child's question instead of its parent."""

import msgspec

from handrail_server.dashboard.pages.base.forms.drafts import Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import control
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import open_asks_under
from handrail_server.tenants.base.errors import Conflict, RequestError
from handrail_server.tenants.roles import Permission


def steer(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    here = visit.url("run", access.get_run(visit.tenant, id).id)
    idempotency_key = visit.idempotency_key(form["once"], form["message"])
    try:
        control.steer_run(visit.actor, id, form["message"], idempotency_key)
    except RequestError as error:
        return Redisplay(here, draft_with_errors("steer", form, error, {"message": "message"}))
    return Redirect(here)


def answer(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    visit.actor.require(Permission.ANSWER)
    run = access.get_run(visit.tenant, id)
    try:
        if form["answer"].strip():
            _require_asking(run, form["call"])
        ask_actions.reply(visit.actor, id, form["answer"])
    except RequestError as error:
        return Redisplay(visit.url("run", id), draft_with_errors("answer", form, error, {"answer": "answer"}))
    return Redirect(visit.url("run", id))


def _require_asking(run: Run, call_id: str) -> None:
    """Checks that the question on the form is still the open one. A reply goes to whichever question is open now."""
    live = msgspec.json.decode(run.conversation.state, type=State).live_run
    if not (live and live.id == run.id and (asking := live.asking_parent) and asking[0].id == call_id):
        raise Conflict("The question that you answered is no longer open, so your answer was not sent.")
    if open_asks_under(run):
        raise Conflict("An ask is open at or below this run. Decide that first, then send your answer.")
