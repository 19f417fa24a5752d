"""Finds what a token may reach. Anything else raises the same error as an object that doesn't exist."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from handrail_server.agents.models import Agent
from handrail_server.policies.schema import USER
from handrail_server.runs.files import storage
from handrail_server.runs.models import DIRECT_TRIGGER, Ask, Conversation, File, Run
from handrail_server.runs.queries.ask_progress import awaiting_user, recorded_approvals
from handrail_server.tenants.base.end_users import conversation_prefix
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.lookup import MAX_ID, of_user
from handrail_server.tenants.keys.user_tokens import Token, is_token_name


def not_found(noun: str) -> NotFound:
    return NotFound(f"This token has no such {noun}.")


def list_agents(token: Token) -> QuerySet[Agent]:
    return Agent.objects.filter(tenant=token.tenant, id__in=token.agent_ids, removed_at=None)


def require_agent(token: Token, agent_id: int) -> None:
    if agent_id not in token.agent_ids:
        raise not_found("agent")


def list_conversations(token: Token, agent_id: int | None = None) -> QuerySet[Conversation]:
    """The user's root conversations with the token's agents.

    Forks and retries are staff's work, and a direct call's output is a tool's raw result, so these are left out.
    """
    if agent_id is not None:
        require_agent(token, agent_id)
    roots = Conversation.objects.filter(agent__in=[agent_id] if agent_id else token.agent_ids, key__isnull=False)
    hidden = Run.objects.filter(
        Q(forked_from_run_id__isnull=False) | Q(trigger_type=DIRECT_TRIGGER), conversation=OuterRef("id")
    )
    own = roots.filter(user=None) if token.user is None else of_user(roots, token.tenant.id, token.user)
    return own.exclude(Exists(hidden))


def get_conversation(token: Token, agent_id: int, key: str) -> Conversation:
    """Looks in the same order as a message does: among the user's own keys, and then among the agent's."""
    conversations = list_conversations(token, agent_id).defer("state")
    for stored in dict.fromkeys((_prefix(token) + key, key)):
        if found := conversations.filter(key=stored).first():
            return found
    raise not_found("conversation")


def key_for_user(token: Token, conversation: Conversation) -> str:
    return (conversation.key or "").removeprefix(_prefix(token))


def _prefix(token: Token) -> str:
    return "" if token.user is None else conversation_prefix(token.tenant.digest_key, token.user)


def list_runs(token: Token, agent_id: int | None = None) -> QuerySet[Run]:
    conversations = list_conversations(token, agent_id).values("id")
    return (
        Run.objects.filter(conversation__in=conversations).select_related("conversation").defer("conversation__state")
    )


def get_run(token: Token, id: int) -> Run:
    if 0 < id <= MAX_ID and (run := _find_run(token, id)):
        return run
    raise not_found("run")


def _find_run(token: Token, id: int) -> Run | None:
    """Looks at the run's own conversation alone, because an agent can have very many that have no user."""
    is_reached = Exists(list_conversations(token).filter(id=OuterRef("conversation_id")))
    return Run.objects.filter(is_reached, id=id).select_related("conversation").defer("conversation__state").first()


def is_question_for_user(ask: Ask) -> bool:
    """In a run without a user, a question that is not for staff is for whoever is chatting."""
    return ask.kind == "question" and (ask.audience == "user" or (ask.audience is None and ask.run.user is None))


def questions_for_user(run_ids: Sequence[int] | QuerySet[Run, int]) -> QuerySet[Ask]:
    """The questions that these root runs and their descendants have put to the user, oldest first."""
    tree = Run.objects.filter(root_run_id__in=run_ids).values("id")
    for_user = Q(audience="user") | Q(audience=None, run__user=None)
    return Ask.objects.filter(for_user, run__in=tree, kind="question").order_by("id")


def was_answered_by_user(question: Ask) -> bool:
    """Staff can answer in the user's place, and their text is not for the user."""
    return question.status == "answered" and is_token_name(question.decided_by)


def get_confirmation(token: Token, id: int) -> Ask:
    """An approval in one of the token's trees that is or was for its user. Any other ask doesn't exist for a token."""
    asks = Ask.objects.filter(tenant=token.tenant, kind="approval").select_related("run")
    ask = asks.filter(id=id).first() if 0 < id <= MAX_ID else None
    if ask and (_is_users_direct_call(token, ask.run) or _find_run(token, ask.root_run_id)):
        has_decided = ask.decided_by == USER or any(each.by == USER for each in recorded_approvals(ask))
        if ask.audience == "user" or has_decided or awaiting_user([ask]):
            return ask
    raise not_found("confirmation")


def _is_users_direct_call(token: Token, run: Run) -> bool:
    return run.is_direct and run.user == token.user and run.agent_id in token.agent_ids


def get_file(token: Token, id: str) -> File:
    if file := _uploads(token).filter(id=id).first():
        return file
    raise not_found("file")


def require_own_files(token: Token, ids: Sequence[str]) -> None:
    if ids and _uploads(token).filter(id__in=ids).count() < len(set(ids)):
        raise Invalid.field("files", "has an unknown id. An upload expires if no message takes it within 24 hours.")


def _uploads(token: Token) -> QuerySet[File]:
    return storage.readable(token.tenant.id).filter(uploaded_by=token.uploader)
