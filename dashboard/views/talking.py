"""Talking to a live run: steering it, and answering a child in its parent's place."""

import msgspec

from handrail_server.dashboard.views.drafts import Form, refused
from handrail_server.dashboard.views.page import Again, Done
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, deciding
from handrail_server.runs.engine.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.outlook import open_asks_under
from handrail_server.tenants.receipts import make_ticket
from handrail_server.tenants.refusals import Conflict, Refusal
from handrail_server.tenants.roles import Permission


def steer(visit: Visit, form: Form, id: int) -> Done | Again:
    here = visit.url("run", access.get_run(visit.tenant, id).id)
    # `once` names the form as it was shown, so that a double click steers once.
    ticket = make_ticket(visit.actor, visit.path, repr((form["once"], form["message"])), None)
    try:
        deciding.steer_run(visit.actor, id, form["message"], ticket)
    except Refusal as refusal:
        return Again(here, refused("steer", form, refusal, {"message": "message"}))
    return Done(here)


def answer(visit: Visit, form: Form, id: int) -> Done | Again:
    visit.actor.require(Permission.ANSWER)
    run = access.get_run(visit.tenant, id)
    try:
        if form["answer"].strip():
            _require_asking(run, form["call"])
        deciding.reply(visit.actor, id, form["answer"])
    except Refusal as refusal:
        return Again(visit.url("run", id), refused("answer", form, refusal, {"answer": "answer"}))
    return Done(visit.url("run", id))


def _require_asking(run: Run, call_id: str) -> None:
    """A reply goes to whichever question is open, which may be one that its sender never saw."""
    live = msgspec.json.decode(run.conversation.state, type=State).live_run
    if not (live and live.id == run.id and (asking := live.asking_parent) and asking[0].id == call_id):
        raise Conflict("The question that you answered is no longer open, so your answer was not sent.")
    if open_asks_under(run):
        raise Conflict("An ask is open at or below this run. Decide that first, then send your answer.")
