"""Index again the memories that have any character beyond ASCII, whose vowel signs were once dropped."""

from typing import Any

from django.db import migrations

from handrail_server.agents.memory.search_words import indexed

_AT_ONCE = 500


def index_again(apps: Any, editor: Any) -> None:
    memories = apps.get_model("agents", "Memory").objects.using(editor.connection.alias).order_by("id")
    last_id = 0
    while page := list(memories.filter(id__gt=last_id).values_list("id", "title", "tags", "body")[:_AT_ONCE]):
        for id, title, tags, body in page:
            heading = " ".join([title, *tags])
            if not (heading + body).isascii():
                memories.filter(id=id).update(heading_words=indexed(heading), body_words=indexed(body))
        last_id = page[-1][0]
    if editor.connection.vendor == "sqlite":  # Its triggers follow only inserts and deletes.
        editor.execute("INSERT INTO agents_memory_index (agents_memory_index) VALUES ('rebuild')")


class Migration(migrations.Migration):
    dependencies = [("agents", "0002_memory_index")]
    operations = [migrations.RunPython(index_again, migrations.RunPython.noop)]
