"""Messages from a run's page: steering it, following it up, and answering a child's question instead of its parent."""

import msgspec
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import submissions
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.conversations.forms import start_run
from handrail_server.dashboard.pages.files.forms import sending
from handrail_server.dashboard.pages.runs.forms import AnswerForm, FollowUpForm, SteerForm
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import control
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import open_asks_under
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.roles import Permission


def steer(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    here = visit.url("run", access.get_run(visit.tenant, id).id)
    with sending(visit, SteerForm(posted), here) as typed:
        idempotency_key = submissions.idempotency_key(visit, posted)
        control.steer_run(visit.actor, id, typed["message"], idempotency_key, files=typed["files"])
    return Redirect(here)


def follow_up(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.SEND)
    run = access.get_run(visit.tenant, id)
    if run.conversation.key is None:
        raise Conflict("Only a child's parent can send it a new message.")
    with sending(visit, FollowUpForm(posted), visit.url("run", id)) as typed:
        next_run_id = start_run(visit, posted, run.agent_id, typed, conversation_key=run.conversation.key)
    return Redirect(visit.url("run", next_run_id))


def answer(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.ANSWER)
    run, here = access.get_run(visit.tenant, id), visit.url("run", id)
    with submitting(AnswerForm(posted), here) as typed:
        if typed["answer"].strip():
            _require_asking(run, posted.get("call", ""))
        ask_actions.reply(visit.actor, id, typed["answer"], idempotency_key=submissions.idempotency_key(visit, posted))
    return Redirect(here)


def _require_asking(run: Run, call_id: str) -> None:
    """Checks that the question on the form is still the open one. A reply goes to whichever question is open now."""
    live = msgspec.json.decode(run.conversation.state, type=State).live_run
    if not (live and live.id == run.id and (asking := live.asking_parent) and asking[0].id == call_id):
        raise Conflict("The question that you answered is no longer open, so your answer was not sent.")
    if open_asks_under(run):
        raise Conflict("An ask is open at or below this run. Decide that first, then send your answer.")
