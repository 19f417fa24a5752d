"""What an agent remembers from one conversation to the next."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from handrail.text import clean
from handrail_server.agents.actions import get_agent
from handrail_server.agents.memory_schema import WrittenMemory
from handrail_server.agents.memory_search import search
from handrail_server.agents.models import Memory
from handrail_server.agents.search_words import indexed
from handrail_server.tenants import audit
from handrail_server.tenants.lookup import find
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.strict import parse


def recall(tenant_id: int, agent_id: int, query: str, k: int) -> list[dict[str, object]]:
    """For the model. Its cost grows with the notes, so the writer must not call it."""
    return [
        {
            "title": found.title,
            "body": found.body,
            "tags": found.tags,
            "written": f"{found.inserted_at:%Y-%m-%d %H:%M}Z",
        }
        for found in search(tenant_id, agent_id, query, k)
    ]


def remember(tenant_id: int, agent_id: int, run_id: int, title: str, body: str, tags: Sequence[str]) -> None:
    """For the model. It runs in the writer's transaction, so no text may make the database fail."""
    _store(tenant_id, agent_id, clean(title), clean(body), clean(tags), run_id=run_id)


def add_memory(actor: Actor, agent_id: int, data: dict[str, Any]) -> Memory:
    actor.require(Permission.ADMINISTER)
    agent = get_agent(actor.tenant, agent_id)
    new = parse(WrittenMemory, data)
    with transaction.atomic():
        memory = _store(actor.tenant.id, agent.id, new.title, new.body, new.tags, saved_by=actor.name)
        audit.record(actor, "memory.create", f"agent:{agent.id}", name=agent.name, memory_id=memory.id)
    return memory


def delete_memory(actor: Actor, agent_id: int, id: int) -> None:
    """The audit log gets none of its text, since what is deleted may be what should never have been kept."""
    actor.require(Permission.ADMINISTER)
    agent = get_agent(actor.tenant, agent_id, include_removed=True)
    with transaction.atomic():
        find(agent.memories.all(), actor.tenant, id, "memory of this agent").delete()
        audit.record(actor, "memory.delete", f"agent:{agent.id}", name=agent.name, memory_id=id)


def list_memories(actor: Actor, agent_id: int) -> QuerySet[Memory]:
    """Newest first. A removed agent's too, so that they can still be deleted."""
    actor.require(Permission.READ)
    agent = get_agent(actor.tenant, agent_id, include_removed=True)
    return agent.memories.defer("heading_words", "body_words").order_by("-id")


def search_memories(actor: Actor, agent_id: int, query: str, limit: int, offset: int = 0) -> list[Memory]:
    """In the order in which the agent would recall them."""
    actor.require(Permission.READ)
    return search(actor.tenant.id, get_agent(actor.tenant, agent_id, include_removed=True).id, query, limit, offset)


def _store(tenant_id: int, agent_id: int, title: str, body: str, tags: Sequence[str], **source: object) -> Memory:
    return Memory.objects.create(
        tenant_id=tenant_id,
        agent_id=agent_id,
        title=title,
        body=body,
        tags=list(dict.fromkeys(tags)),
        heading_words=indexed(" ".join([title, *tags])),
        body_words=indexed(body),
        **source,
    )
