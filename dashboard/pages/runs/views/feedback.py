"""A member's feedback on a run, from the run's page or from a chat."""

from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.runs.forms import FeedbackForm
from handrail_server.runs.actions import feedback
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Permission


def give(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.SEND)
    back = _page_of_form(visit, access.get_run(visit.tenant, id))
    if posted.get("withdraw"):
        feedback.withdraw_feedback(visit.actor, id)
        return Redirect(back)
    with submitting(FeedbackForm(id, posted), back) as typed:
        if not (thumb := posted.get("thumb")):
            raise Invalid.field("thumb", "Choose a thumb to send your comment.")
        given = {"thumb": thumb, "comment": typed["comment"]}
        feedback.give_feedback(visit.actor, id, parse(feedback.NewFeedback, given))
    return Redirect(back)


def _page_of_form(visit: Visit, run: Run) -> str:
    """The URL of the page that the form was on."""
    if chat := visit.query.get("chat"):
        return visit.url("agent", run.agent_id, chat=chat)
    if visit.query.get("thread"):
        return visit.url("conversation", run.conversation_id, run=run.id)
    return visit.url("run", run.id)
