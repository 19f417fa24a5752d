"""What a new demo gets once it has runs: feedback, an eval, a pause, and a refund that needs a second approver."""

import threading
from contextlib import suppress

from django.core.files.uploadedfile import SimpleUploadedFile

from handrail_server.agents import actions
from handrail_server.dashboard.demo import seed_data
from handrail_server.runs.actions import asks, pauses
from handrail_server.runs.actions.feedback import NewFeedback, give_feedback
from handrail_server.runs.actions.messages import NewMessage, send_message
from handrail_server.runs.evals.actions import start_eval
from handrail_server.runs.files.actions import upload_file
from handrail_server.runs.models import Ask, Run
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor

_COLLEAGUE = "maria@example.com"
_INVOICE = b"item,cents\nFiling cabinet,6500\nExpress delivery,4000\nAssembly,7000\n"
_FEEDBACK = {
    1: [
        NewFeedback(thumb="down", comment="It doesn't say when the order will arrive."),
        NewFeedback(thumb="down", comment="No tracking link."),
        NewFeedback(thumb="up"),
    ],
    2: [
        NewFeedback(thumb="up", comment="Quick and clear."),
        NewFeedback(thumb="up"),
        NewFeedback(thumb="up"),
        NewFeedback(thumb="down", comment="Still no delivery date."),
    ],
}
"""For the first runs of each version of the support agent."""
_EVAL_RUNS = 12
_POLL_SECONDS, _MAX_POLLS = 0.02, 500


def play(actor: Actor, stopping: threading.Event) -> None:
    """Doesn't wait for the eval, which takes a few seconds."""
    # An error here means that the server is stopping, or that someone has already edited the demo.
    with suppress(RequestError):
        agents = {name: id for id, name in actions.agent_names(actor.tenant).items()}
        if stopping.is_set() or not {"support", "copywriter"} <= agents.keys():
            return
        runs = Run.objects.filter(agent=agents["support"]).order_by("id")
        tried = list(runs.reverse().values_list("id", flat=True)[:_EVAL_RUNS])
        colleague = members.actor_for(members.add_member(actor, _COLLEAGUE, Role.OPERATOR.value))
        complaint = _complain(actor, agents["support"])
        for version, opinions in _FEEDBACK.items():
            ended = runs.filter(agent_version=version, state="completed").values_list("id", flat=True)
            for run_id, opinion in zip(ended[: len(opinions)], opinions, strict=False):
                give_feedback(colleague, run_id, opinion)
        pauses.pause(actor, pauses.agent_subject(actor, agents["copywriter"]), "The spring prices are not final yet.")
        for _ in range(_MAX_POLLS):
            if ask := Ask.objects.filter(run=complaint, status="open").first():
                asks.decide_ask(colleague, ask.id, "approved")
                break
            if stopping.wait(_POLL_SECONDS):
                return
        options = {"runs": tried, "control": True, "ignore": ["refund.reason"]}
        start_eval(actor, {"agent": "support", "changes": seed_data.SUPPORT_DRAFT, **options})


def _complain(actor: Actor, support: int) -> int:
    """Starts a run with a file. Its second refund takes the order's running total over the limit."""
    invoice = upload_file(actor, SimpleUploadedFile("invoice-A-1008.csv", _INVOICE, "text/csv"))
    text = "My filing cabinet, order A-1008, is overdue. Please refund the two services on this invoice."
    return send_message(actor, support, NewMessage(content=text, conversation_key="order-1008", files=[invoice.id]))
