"""The rows of the list of an agent's conversations."""

from dataclasses import dataclass

from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Left

from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.models import CHAT_PREFIX, Conversation, Event, Run
from handrail_server.runs.queries.status import statuses_of

_EXCERPT_CHARS = 200
_ORIGINS = {"schedule": "Schedule", "webhook": "Hook", "fork": "Fork", "retry": "Retry", "mcp": "MCP", "ag_ui": "AG-UI"}


@dataclass(frozen=True)
class ConversationRow:
    conversation: Conversation
    first_message: str
    origin: str
    """What started the conversation. Empty for a plain message."""
    state: str
    """The state of the latest run."""
    outcome: str
    """The beginning of the latest run's answer or error."""

    @property
    def is_chat(self) -> bool:
        return (self.conversation.key or "").startswith(CHAT_PREFIX)


def read_conversation_rows(visit: Visit, ids: list[int]) -> list[ConversationRow]:
    """The ids must already be known to be the tenant's. The cost doesn't depend on the conversations' lengths."""
    messages = Event.objects.filter(conversation_id=OuterRef("id"), turn__isnull=False).order_by("turn", "slot")
    slim = Conversation.objects.filter(id__in=ids).defer("state").order_by("-id")
    conversations = list(slim.annotate(first_run_id=Coalesce(Subquery(messages.values("run_id")[:1]), "run_id")))
    run_ids = [id for each in conversations for id in (each.first_run_id, each.run_id)]
    runs = Run.objects.only("state", "root_run_id", "trigger_type").annotate(
        message=Left("user_message", _EXCERPT_CHARS), outcome=Left(Coalesce("output", "error"), _EXCERPT_CHARS)
    )
    by_id = runs.in_bulk(run_ids)
    statuses = statuses_of(visit.tenant.id, list(by_id.values()))
    return [
        ConversationRow(
            each, first.message, _ORIGINS.get(first.trigger_type, ""), statuses[latest.id].state, latest.outcome or ""
        )
        for each in conversations
        # A conversation may have been deleted between the two queries.
        if (first := by_id.get(each.first_run_id)) and (latest := by_id.get(each.run_id))
    ]
