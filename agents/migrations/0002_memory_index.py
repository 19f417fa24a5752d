"""The full-text index of memories, which each database has its own SQL for. `agents.memory_search` reads it."""

from typing import Any

from django.db import migrations

_CREATE = {
    "sqlite": [
        # The agent's id is indexed as a word, so that a search ranks no other agent's rows.
        """CREATE VIRTUAL TABLE agents_memory_index USING fts5(
            agent_id, heading_words, body_words, content=agents_memory, content_rowid=id, tokenize='porter ascii'
        )""",
        """CREATE TRIGGER memory_added AFTER INSERT ON agents_memory BEGIN
            INSERT INTO agents_memory_index (rowid, agent_id, heading_words, body_words)
            VALUES (new.id, new.agent_id, new.heading_words, new.body_words);
        END""",
        """CREATE TRIGGER memory_deleted AFTER DELETE ON agents_memory BEGIN
            INSERT INTO agents_memory_index (agents_memory_index, rowid, agent_id, heading_words, body_words)
            VALUES ('delete', old.id, old.agent_id, old.heading_words, old.body_words);
        END""",
        "INSERT INTO agents_memory_index (agents_memory_index) VALUES ('rebuild')",
    ],
    "postgresql": [
        # Like `english`, but it keeps stop words, as SQLite does: "Will" and "IT" can be found.
        "CREATE TEXT SEARCH DICTIONARY memory_stems (TEMPLATE = snowball, LANGUAGE = english)",
        "CREATE TEXT SEARCH CONFIGURATION memory_words (COPY = english)",
        "ALTER TEXT SEARCH CONFIGURATION memory_words ALTER MAPPING REPLACE english_stem WITH memory_stems",
        """ALTER TABLE agents_memory ADD COLUMN words tsvector GENERATED ALWAYS AS (
            setweight(to_tsvector('memory_words', heading_words), 'A')
            || setweight(to_tsvector('memory_words', body_words), 'B')
        ) STORED""",
        "CREATE INDEX agents_memory_index ON agents_memory USING gin (words)",
    ],
}
_DROP = {
    "sqlite": ["DROP TRIGGER memory_added", "DROP TRIGGER memory_deleted", "DROP TABLE agents_memory_index"],
    "postgresql": [
        "ALTER TABLE agents_memory DROP COLUMN words",
        "DROP TEXT SEARCH CONFIGURATION memory_words",
        "DROP TEXT SEARCH DICTIONARY memory_stems",
    ],
}


def _running(statements: dict[str, list[str]]) -> Any:
    def run(apps: Any, editor: Any) -> None:
        for statement in statements[editor.connection.vendor]:
            editor.execute(statement)

    return run


class Migration(migrations.Migration):
    dependencies = [("agents", "0001_initial")]
    operations = [migrations.RunPython(_running(_CREATE), _running(_DROP))]
