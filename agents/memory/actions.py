"""Storing, searching, editing and deleting memories, both for an agent's tools and for people.

Search uses the database's own full-text index, which the migration `0002_memory_index` creates.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from handrail.text import clean_json, clean_text
from handrail_server.agents.actions import get_agent
from handrail_server.agents.memory.schema import WrittenMemory
from handrail_server.agents.memory.search_words import indexed, query_terms
from handrail_server.agents.models import Memory
from handrail_server.policies.sources import Sources, from_stored
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.lookup import get_by_id, of_user
from handrail_server.tenants.base.schemas import changed_keys, parse, parse_changes
from handrail_server.tenants.roles import Actor, Permission

_READ_ONLY = ("id", "run_id", "saved_by", "edited_by", "inserted_at", "updated_at")
_COLUMNS = """
    m.id, m.agent_id, m.user, m.title, m.body, m.tags,
    m.run_id, m.saved_by, m.inserted_at, m.edited_by, m.edited_at, m.sources
"""
_IN_SCOPE = "(m.user = %s OR CASE WHEN m.user IS NULL THEN %s ELSE %s END)"
"""Its parameters are the fields of a `Scope`."""
_SQLITE_SEARCH = f"""
    SELECT {_COLUMNS} FROM agents_memory_index CROSS JOIN agents_memory m ON m.id = agents_memory_index.rowid
    WHERE agents_memory_index MATCH %s AND m.tenant_id = %s AND m.agent_id = %s AND {_IN_SCOPE}
    ORDER BY m.id IN (SELECT rowid FROM agents_memory_index(%s)) DESC, bm25(agents_memory_index, 0, 2.5, 1), m.id DESC
    LIMIT %s OFFSET %s
"""
_POSTGRES_SEARCH = f"""
    SELECT {_COLUMNS} FROM agents_memory m, to_tsquery('memory_words', %s) sought
    WHERE m.words @@ sought AND m.tenant_id = %s AND m.agent_id = %s AND {_IN_SCOPE}
    ORDER BY m.words @@ to_tsquery('memory_words', %s) DESC, ts_rank(m.words, sought, 1) DESC, m.id DESC
    LIMIT %s OFFSET %s
"""


class Scope(NamedTuple):
    """Which of an agent's memories to read."""

    user: str | None = None
    """Includes this end user's own memories."""
    shared: bool = False
    """Includes the memories that belong to no user."""
    every_user: bool = False

    @classmethod
    def filtered(cls, user: str | None, shared: bool) -> "Scope":
        """The scope of a list with these filters. With neither, the list has all memories."""
        return cls(user, shared) if user is not None or shared else EVERYTHING


EVERYTHING = Scope(shared=True, every_user=True)


def recall(tenant_id: int, agent_id: int, query: str, k: int, user: str | None = None) -> list[dict[str, object]]:
    """The `k` best matches among the shared memories and the user's own, as the model reads them.

    Each also has its `sources`, which are for the engine.

    The search gets slower with the number of memories, so never call this on the writer's thread.
    """
    return [
        {
            "title": found.title,
            "body": found.body,
            "tags": found.tags,
            "written": f"{found.updated_at:%Y-%m-%d %H:%M}Z",
            "sources": from_stored(found.sources, found.run_id),
        }
        | ({"about": "this user"} if found.user else {})
        for found in _search(tenant_id, agent_id, Scope(user, shared=True), query, k)
    ]


def remember(
    tenant_id: int,
    agent_id: int,
    run_id: int,
    title: str,
    body: str,
    tags: Sequence[str],
    user: str | None = None,
    sources: Sources | None = None,
) -> None:
    """Stores a memory that a model wrote. The text is cleaned, so that it can't fail the writer's transaction."""
    text = (clean_text(title), clean_text(body), clean_json(tags))
    _store(tenant_id, agent_id, *text, user=user, run_id=run_id, sources=msgspec.to_builtins(sources))


def add_memory(actor: Actor, agent_id: int, data: dict[str, Any]) -> Memory:
    """Stores a memory that a person wrote."""
    actor.require(Permission.ADMINISTER)
    agent = get_agent(actor.tenant, agent_id)
    new = parse(WrittenMemory, data)
    with transaction.atomic():
        memory = _store(
            actor.tenant.id, agent.id, new.title, new.body, new.tags, user=new.user, saved_by=actor.name, sources={}
        )
        audit.record(actor, "memory.create", f"agent:{agent.id}", name=agent.name, memory_id=memory.id)
    return memory


def update_memory(actor: Actor, agent_id: int, id: int, data: dict[str, Any]) -> Memory:
    """Changes only the keys that `data` has. The audit entry names those keys, and has none of the text."""
    actor.require(Permission.ADMINISTER)
    agent = get_agent(actor.tenant, agent_id)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        memory = get_memory(actor, agent.id, id)
        old = {key: getattr(memory, key) for key in WrittenMemory.model_fields}
        new = parse_changes(WrittenMemory, old | data, None, _READ_ONLY)
        columns = _text_columns(new.title, new.body, new.tags) | {"user": new.user}
        if changed := changed_keys(old, {key: columns[key] for key in old}):
            Memory.objects.filter(id=id).update(**columns, edited_by=actor.name, edited_at=timezone.now())
            audit.record(actor, "memory.update", f"agent:{agent.id}", name=agent.name, memory_id=id, changed=changed)
        return get_memory(actor, agent.id, id)


def delete_memory(actor: Actor, agent_id: int, id: int) -> None:
    """Deletes a memory. The audit entry has none of its text, which may be something that must not be kept."""
    actor.require(Permission.ADMINISTER)
    agent = get_agent(actor.tenant, agent_id, include_removed=True)
    with transaction.atomic():
        get_by_id(agent.memories.all(), actor.tenant, id, "memory of this agent").delete()
        audit.record(actor, "memory.delete", f"agent:{agent.id}", name=agent.name, memory_id=id)


def get_memory(actor: Actor, agent_id: int, id: int) -> Memory:
    return get_by_id(list_memories(actor, agent_id), actor.tenant, id, "memory of this agent")


def list_memories(actor: Actor, agent_id: int, scope: Scope = EVERYTHING) -> QuerySet[Memory]:
    """The agent's memories, newest first. This works for a removed agent too, so that they can be deleted."""
    actor.require(Permission.READ)
    agent = get_agent(actor.tenant, agent_id, include_removed=True)
    memories = agent.memories.defer("heading_words", "body_words").order_by("-id")
    if scope == EVERYTHING:
        return memories
    if scope.user and not scope.shared:
        return of_user(memories, actor.tenant.id, scope.user)
    return memories.filter(Q(user=scope.user) | Q(user=None))


def search_memories(
    actor: Actor, agent_id: int, query: str, limit: int, offset: int = 0, scope: Scope = EVERYTHING
) -> list[Memory]:
    """The matching memories, in the order in which the agent would recall them."""
    actor.require(Permission.READ)
    agent = get_agent(actor.tenant, agent_id, include_removed=True)
    return _search(actor.tenant.id, agent.id, scope, query, limit, offset)


def _store(tenant_id: int, agent_id: int, title: str, body: str, tags: Sequence[str], **source: object) -> Memory:
    return Memory.objects.create(tenant_id=tenant_id, agent_id=agent_id, **_text_columns(title, body, tags), **source)


def _text_columns(title: str, body: str, tags: Sequence[str]) -> dict[str, object]:
    return {
        "title": title,
        "body": body,
        "tags": list(dict.fromkeys(tags)),
        "heading_words": indexed(" ".join([title, *tags])),
        "body_words": indexed(body),
    }


def _search(tenant_id: int, agent_id: int, scope: Scope, query: str, limit: int, offset: int = 0) -> list[Memory]:
    """The memories that have any of the query's words, best first. A word in the title or a tag counts for more.

    Memories that share only single ideographs with the query come last.
    """
    words, characters = query_terms(query)
    if not words:
        return []
    sql = _POSTGRES_SEARCH if connection.vendor == "postgresql" else _SQLITE_SEARCH
    where = [_match_any(words + characters, agent_id), tenant_id, agent_id, *scope]
    return list(Memory.objects.raw(sql, [*where, _match_any(words, agent_id), limit, offset]))


def _match_any(words: list[str], agent_id: int) -> str:
    """A full-text query for any of the words, in the syntax of the database in use."""
    if connection.vendor == "postgresql":
        return " | ".join(f"'{word}'" for word in words)
    any_word = " OR ".join(f'"{word}"' for word in words)
    return f'agent_id : "{agent_id}" AND {{heading_words body_words}} : ({any_word})'
