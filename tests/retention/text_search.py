"""Searches every table of the database for a text."""

from django.db import connection


def tables_with(text):
    def holds(value):
        return text.encode() in (bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode())

    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            if any(holds(value) for row in cursor.fetchall() for value in row):
                found.add(table)
    return found
