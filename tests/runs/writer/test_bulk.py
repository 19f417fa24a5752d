"""Writing many rows at once with raw SQL."""

import os
import random

import psycopg
import pytest
from django.db import DataError, transaction

from handrail_server.runs import bulk
from handrail_server.runs.models import Prompt, Task
from tests.support import databases

only_postgres = pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes rows one by one")

AWKWARD = ["", "\x1f", ",", "null", "NULL", "\\", '"', "'", "{}", "$1", "%s", "\n", "é", "😀", " "]
AWKWARD += ['{"b": 1.0,  "a": "\\u0000\\u00e9"}', "[1]", "1e3"]  # JSON must be stored as text, and not be parsed.


def task(id, tenant_id, **columns):
    fixed = {"kind": "probe", "name": "", "work": "", "priority": 0, "reserved": 0, "terms": ""}
    empty = {"holder_id": "nobody", "result": None, "run_id": None, "inserted_at": bulk.timestamp(0)}
    return {"id": id, "tenant_id": tenant_id, **fixed, **empty, **columns}


@pytest.mark.parametrize("count", [1, 2, 40])
def test_any_text_and_number_comes_back_as_it_was_written(admin, count):
    dice = random.Random(count)

    def text():
        return None if dice.random() < 0.2 else "".join(dice.choices(AWKWARD, k=dice.choice([1, 1, 2, 5])))

    def values():
        return {"result": text(), "work": text() or "", "run_id": dice.choice([None, 0, -1, 2**63 - 1])}

    def stored():
        return {row.pop("id"): row for row in Task.objects.filter(id__in=ids).values("id", "result", "work", "run_id")}

    for _ in range(60):
        with transaction.atomic():
            ids = [f"{number}{text()}"[:80] for number in range(100, 100 + count)]
            first, second = ({id: values() for id in ids} for _ in range(2))
            bulk.insert(Task, [task(id, admin.tenant.id, **row) for id, row in first.items()])
            assert stored() == first
            assert sorted(bulk.query_in("SELECT id FROM runs_task WHERE id IN (...)", ids)) == [(id,) for id in ids]
            bulk.update(Task, [{"id": id, **row} for id, row in second.items()])
            assert stored() == second
            (writes := bulk.Writes()).delete(Task, ids[:-1])
            writes.send()
            assert list(stored()) == ids[-1:]
            transaction.set_rollback(True)


def test_rows_may_give_their_columns_in_any_order(admin):
    tenant = {"tenant_id": admin.tenant.id}
    bulk.insert(Prompt, [{**tenant, "digest": "a", "body": "b"}, {"body": "d", "digest": "c", **tenant}])
    assert dict(Prompt.objects.filter(**tenant).values_list("digest", "body")) == {"a": "b", "c": "d"}


@only_postgres
def test_a_text_that_is_too_long_for_its_column_is_refused_and_not_cut(admin):
    with pytest.raises(DataError, match="too long"):
        bulk.insert(Prompt, [{"tenant_id": admin.tenant.id, "digest": "a" * 33, "body": ""}])


@only_postgres
@pytest.mark.parametrize(("verb", "columns"), [("update", ("id", "holder_id")), ("delete", ("id",))])
def test_statements_that_were_planned_on_an_empty_table_still_go_by_its_index(database, verb, columns):
    sql = bulk._postgres_sql(bulk._Write(verb, Task, columns)).replace("%s", "$1")
    options = " ".join(f"-c {name}={value}" for name, value in bulk.PREPARED_SETTINGS.items())
    with psycopg.connect(os.environ["HANDRAIL_DATABASE_URL"], options=options, autocommit=True) as own:
        own.execute("CREATE TEMPORARY TABLE runs_task (LIKE runs_task INCLUDING ALL)")
        own.execute("VACUUM ANALYZE runs_task")
        own.execute(f"PREPARE planned AS {sql}")
        plan = str(own.execute("EXPLAIN EXECUTE planned('[]')").fetchall())
    assert "Index Cond" in plan
    assert "Nested Loop" not in plan
