"""Finding and listing runs, asks and conversations. A lookup by id is always limited to one tenant."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from django.db.models import Count, Q, QuerySet

from handrail.text import clean_text
from handrail_server.agents.definition import Audience
from handrail_server.agents.models import Agent
from handrail_server.policies.schema import USER
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.state import ENDINGS, STATUS_OF_STATE
from handrail_server.runs.models import IS_CHAT, Ask, Conversation, Feedback, Run
from handrail_server.runs.queries.status import blocked_tasks
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.lookup import MAX_ID, get_by_id, of_user
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.models import Tenant

STATES = (*STATUS_OF_STATE, "blocked")
STATUSES = ("pending", "running", "waiting", "completed", "failed")
ASK_STATUSES = ("open", "answered", "approved", "denied", "expired", "cancelled", "superseded")


class RunHead(NamedTuple):
    """What a stream needs to know about its run. Every stream begins by reading it, which costs a third of a `Run`."""

    id: int
    tenant_id: int
    agent_id: int
    agent_version: int
    conversation_id: int
    root_run_id: int
    parent_run_id: int | None
    model: str
    trace_id: str
    state: str
    step: int
    last_sequence: int

    @property
    def has_ended(self) -> bool:
        return self.state in ENDINGS


def get_run(tenant: Tenant, id: int) -> Run:
    return get_by_id(Run.objects.all(), tenant, id, "run")


def get_run_head(tenant: Tenant, id: int) -> RunHead:
    sql = f"SELECT {', '.join(RunHead._fields)} FROM runs_run WHERE id = %s AND tenant_id = %s"
    if rows := 0 < id <= MAX_ID and bulk.query(sql, id, tenant.id):
        return RunHead(*rows[0])
    raise NotFound("This tenant has no run with that id.")


def conversation_of(run: Run) -> ConversationRef:
    root_id = Conversation.objects.filter(id=run.conversation_id).values_list("root_id", flat=True).first()
    if root_id is None:
        raise NotFound("The conversation has been deleted.")
    return ConversationRef(run.tenant_id, run.conversation_id, root_id)


def list_runs(
    tenant: Tenant,
    *,
    status: str | None = None,
    state: str | None = None,
    agent_id: int | None = None,
    root: bool | None = None,
    user: str | None = None,
    feedback: str | None = None,
    agent_version: int | None = None,
) -> QuerySet[Run]:
    """Newest first. `runs.search.run_search` narrows the result by words, metadata and time."""
    runs = Run.objects.filter(tenant=tenant).order_by("-id")
    if status:
        _require_one_of("status", status, STATUSES)
        runs = runs.filter(state__in=[state for state, coarse in STATUS_OF_STATE.items() if coarse == status])
    if state:
        _require_one_of("state", state, STATES)
        runs = runs.filter(state="running" if state == "blocked" else state)
        if state in ("running", "blocked"):
            blocked = Q(id__in=blocked_tasks(tenant.id).values("run_id"))
            runs = runs.filter(blocked if state == "blocked" else ~blocked)
    if agent_id is not None:
        runs = runs.filter(agent_id=agent_id) if 0 < agent_id <= MAX_ID else runs.none()
    if user is not None:
        runs = of_user(runs, tenant.id, user)
    if agent_version is not None:
        if agent_id is None:
            raise Invalid.field("agent_version", "needs an agent too, because each agent numbers its own versions")
        runs = runs.filter(agent_version=agent_version) if 0 < agent_version < 2**31 else runs.none()
    if feedback is not None:
        _require_one_of("feedback", feedback, ("up", "down"))
        runs = runs.filter(id__in=Feedback.objects.filter(tenant_id=tenant.id, thumb=feedback).values("run_id"))
    if root is not None:
        runs = runs.filter(parent_run_id__isnull=root)
    return runs


def tree_of(run: Run) -> list[Run]:
    """The run and all of its descendants, each parent before its children."""
    tree = Run.objects.filter(root_run_id=run.root_run_id)
    below = (other for other in tree if other.id == run.id or run.id in other.lineage)
    return sorted(below, key=lambda other: (*other.lineage, other.id))


def forks_of(run: Run) -> QuerySet[Run]:
    """The run's forks and retries, newest first. Their text columns are not loaded."""
    forks = Run.objects.filter(forked_from_run_id=run.id).order_by("-id")
    return forks.only("state", "root_run_id", "trigger_type", "forked_from_step")


def latest_retry_ids(run_ids: Iterable[int]) -> dict[int, int]:
    """The id of the latest retry of each run that has one. The caller must have checked the runs' tenant."""
    retried = Run.objects.filter(id__in=run_ids).values_list("id", "last_retry_id")
    return {id: retry_id for id, retry_id in retried if retry_id}


def get_ask(tenant: Tenant, id: int) -> Ask:
    return get_by_id(Ask.objects.select_related("run__agent"), tenant, id, "ask")


def list_asks(
    tenant: Tenant, status: str | None = None, *, user: str | None = None, audience: str | None = None
) -> QuerySet[Ask]:
    """Oldest first."""
    asks = Ask.objects.filter(tenant=tenant).select_related("run__agent").order_by("id")
    if status:
        _require_one_of("status", status, ASK_STATUSES)
        asks = asks.filter(status=status)
    if user is not None:
        asks = asks.filter(run__tenant=tenant, run__user=user)
    if audience is not None:
        _require_one_of("audience", audience, get_args(Audience))
        asks = asks.filter(audience=audience)
    return asks


def count_open_asks(tenant: Tenant) -> tuple[int, int]:
    """How many asks are open, and how many of those are not just waiting for their end user to confirm a call.

    A call that is still open after an approval counts, because a rule that names nobody may want one from staff too.
    """
    for_user = Q(kind="approval", audience="user", approvers=[[USER]], approvals__isnull=True)
    counts = list_asks(tenant, "open").aggregate(all=Count("id"), for_user=Count("id", filter=for_user))
    return counts["all"], counts["all"] - counts["for_user"]


def list_conversations(agent: Agent, user: str | None = None) -> QuerySet[Conversation]:
    """The agent's root conversations, newest first. A child's conversation is reached through its run."""
    conversations = Conversation.objects.filter(agent=agent, key__isnull=False).order_by("-id")
    return conversations if user is None else of_user(conversations, agent.tenant_id, user)


def list_chats(agent: Agent) -> QuerySet[Conversation]:
    """The agent's conversations that began as a chat, newest first."""
    return Conversation.objects.filter(IS_CHAT, agent=agent).order_by("-id")


def get_conversation(agent: Agent, key: str) -> Conversation:
    if conversation := list_conversations(agent).filter(key=clean_text(key)).first():
        return conversation
    raise NotFound("This agent has no conversation with that key.")


def get_conversation_by_id(tenant: Tenant, id: int) -> Conversation:
    """This also finds a child's conversation, which has no key."""
    return get_by_id(Conversation.objects.select_related("agent"), tenant, id, "conversation")


def _require_one_of(field: str, value: str, known: tuple[str, ...]) -> None:
    if value not in known:
        raise Invalid.field(field, f"unknown value. {suggest(value, known)}")
