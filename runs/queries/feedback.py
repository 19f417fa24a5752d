"""Reading the feedback on runs, and deciding which actors count as the same giver."""

from datetime import datetime
from typing import Annotated, Literal

from django.db.models import QuerySet
from pydantic import Field

from handrail_server.runs.models import Feedback, Run
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.keys.user_tokens import is_token_name
from handrail_server.tenants.roles import Actor

Thumb = Literal["up", "down"]


class OwnFeedback(ResponseSchema):
    """The fields that a token may see."""

    run_id: int
    thumb: Thumb
    comment: str | None
    inserted_at: datetime
    updated_at: datetime


class RunFeedback(OwnFeedback):
    source: Annotated[str, Field(description="`user` for the run's end user, `member` or `key`.")]
    given_by: Annotated[str, Field(description="The giver's name in the audit log.")]


def giver_of(actor: Actor) -> str:
    """A run has one end user, so all tokens that reach it are one giver. Keys go by id, because names can repeat."""
    if is_token_name(actor.name):
        return "user"
    return f"key:{actor.key_id}" if actor.key_id else f"member:{actor.user_id}"


def list_feedback(run: Run) -> QuerySet[Feedback]:
    """Oldest first."""
    return Feedback.objects.filter(run=run).order_by("id")


def own_feedback(actor: Actor, run: Run) -> QuerySet[Feedback]:
    return list_feedback(run).filter(giver=giver_of(actor))
