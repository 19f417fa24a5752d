"""An ask, ready for its form."""

from dataclasses import dataclass

from dashboard.views.drafts import Draft
from dashboard.views.shown.payloads import Payload, Prose, payload, prose
from dashboard.views.visit import Visit
from runs.models import Ask
from tenants.roles import Permission


@dataclass(frozen=True)
class ShownAsk:
    row: Ask
    question: Prose
    arguments: Payload | None
    answer: Prose | None
    draft: Draft
    barred: str
    """Why this member can't decide it."""


def show_ask(visit: Visit, ask: Ask) -> ShownAsk:
    def url(part: str) -> str:
        return visit.url("ask-text", ask.id, part=part)

    needed = Permission.ANSWER if ask.kind == "question" else Permission.OPERATE
    return ShownAsk(
        ask,
        prose(ask.question, url("question"), is_markdown=True),
        payload(ask.arguments, url("arguments")) if ask.tool else None,
        prose(ask.answer, url("answer"), is_markdown=False) if ask.answer else None,
        visit.draft.of(f"ask-{ask.id}"),
        "" if visit.actor.may(needed) else visit.actor.why_not(needed),
    )
