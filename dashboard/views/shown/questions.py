"""A child's question to its parent, ready for a person to answer in the parent's place."""

from dataclasses import dataclass

from handrail_server.dashboard.views.drafts import Draft
from handrail_server.dashboard.views.shown.payloads import Prose, prose
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import history
from handrail_server.runs.engine import state as engine
from handrail_server.runs.models import Run


@dataclass(frozen=True)
class Question:
    call_id: str
    text: Prose | None
    """None if it has closed, and only a refused answer is left to show."""
    draft: Draft


def show_question(visit: Visit, run: Run, live: engine.Run | None) -> Question | None:
    draft = visit.draft.of("answer")
    if live is None or (asking := live.asking_parent) is None:
        return Question("", None, draft) if draft.status != 200 else None
    call, wait = asking
    reply = history.list_events(run).filter(type="llm_response").values_list("sequence", flat=True).last()
    text = prose(wait.question, visit.url("event", run.id, reply, part=call.id), is_markdown=True)
    return Question(call.id, text, draft)
