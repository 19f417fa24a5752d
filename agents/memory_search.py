"""Finding an agent's memories with the database's own full-text index."""

from django.db import connection

from handrail_server.agents.models import Memory
from handrail_server.agents.search_words import sought

_COLUMNS = "m.id, m.agent_id, m.title, m.body, m.tags, m.run_id, m.saved_by, m.inserted_at"
_ON_SQLITE = f"""
    SELECT {_COLUMNS} FROM agents_memory_index CROSS JOIN agents_memory m ON m.id = agents_memory_index.rowid
    WHERE agents_memory_index MATCH %s AND m.tenant_id = %s AND m.agent_id = %s
    ORDER BY m.id IN (SELECT rowid FROM agents_memory_index(%s)) DESC, bm25(agents_memory_index, 0, 2.5, 1), m.id DESC
    LIMIT %s OFFSET %s
"""
_ON_POSTGRES = f"""
    SELECT {_COLUMNS} FROM agents_memory m, to_tsquery('memory_words', %s) sought
    WHERE m.words @@ sought AND m.tenant_id = %s AND m.agent_id = %s
    ORDER BY m.words @@ to_tsquery('memory_words', %s) DESC, ts_rank(m.words, sought, 1) DESC, m.id DESC
    LIMIT %s OFFSET %s
"""


def search(tenant_id: int, agent_id: int, query: str, limit: int, offset: int = 0) -> list[Memory]:
    """Those that have any of the query's words, best first. A word counts for more in the title or a tag.

    Those that share only single ideographs with the query come after all others.
    """
    words, characters = sought(query)
    if not words:
        return []
    sql = _ON_POSTGRES if connection.vendor == "postgresql" else _ON_SQLITE
    values = [_any_of(words + characters, agent_id), tenant_id, agent_id, _any_of(words, agent_id), limit, offset]
    return list(Memory.objects.raw(sql, values))


def _any_of(words: list[str], agent_id: int) -> str:
    if connection.vendor == "postgresql":
        return " | ".join(f"'{word}'" for word in words)
    any_word = " OR ".join(f'"{word}"' for word in words)
    return f'agent_id : "{agent_id}" AND {{heading_words body_words}} : ({any_word})'
