"""Fills a database with runs that wait for a person: one run that really asked a question, and copies of its rows."""

import time

import psycopg

from bench.installation import Installation

_ORIGINAL_ID = 987_654_321
"""The id of the original's run, conversation and ask. They share it so that one text replacement renumbers a copy."""
_TABLES = {"runs_conversation": "id", "runs_run": "id", "runs_event": "run_id", "runs_ask": "id"}


def park(url: str, count: int) -> None:
    with Installation(url) as handrail, psycopg.connect(url, autocommit=True) as database:
        _number_from(database, _ORIGINAL_ID)
        handrail.send(handrail.agent("asker", policy={}), "turns=0")
        while not handrail.rest.data("/asks?status=open"):
            time.sleep(0.01)
        for table, column in _TABLES.items():
            copy = f"replace(row_to_json(original)::text, '{_ORIGINAL_ID}', number::text)"
            if table == "runs_conversation":
                copy = f"replace({copy}, original.key, 'parked-' || number)"
            database.execute(
                f"INSERT INTO {table} SELECT copied.* "
                f"FROM generate_series({_ORIGINAL_ID + 1}, {_ORIGINAL_ID + count}) AS number, "
                f"{table} AS original, json_populate_record(NULL::{table}, {copy}::json) AS copied "
                f"WHERE original.{column} = {_ORIGINAL_ID}"
            )
        _number_from(database, _ORIGINAL_ID + count + 1)
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")
        handrail.rest.close_connections()
        # Check that a copy can be resumed like a real run.
        handrail.rest.data(f"/runs/{_ORIGINAL_ID + count}/reply", {"answer": "Yes"})
        next(handrail.worker_output)
        handrail.wait_until_stored()
        assert handrail.rest.data(f"/runs/{_ORIGINAL_ID + count}")["state"] == "completed"


def _number_from(database: psycopg.Connection, first: int) -> None:
    for table in ("conversation", "run", "ask"):
        database.execute(f"SELECT setval('runs_{table}_id_seq', {first}, false)")
