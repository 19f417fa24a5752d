"""An ask in one line of words, for lists."""

from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Left

from handrail.text import read_json
from handrail.wire import to_json
from handrail_server.dashboard.views.shown.limits import in_words
from handrail_server.dashboard.views.shown.unseen import revealed
from handrail_server.runs.models import Ask

_CHARS = 200
_ARGUMENTS_READ = 4000
_VALUE_CHARS = 60


def with_gists(asks: QuerySet[Ask]) -> list[Ask]:
    """Each gains a `gist`. They must come with their `kind` and `tool`."""
    start = Left("arguments", _ARGUMENTS_READ, output_field=TextField())
    rows = list(asks.annotate(gist=Left("question", _CHARS), arguments_start=start))
    for row in rows:
        if row.kind != "question":
            row.gist = _gist(row, row.arguments_start)
    return list(rows)


def _gist(ask: Ask, arguments_start: str | None) -> str:
    try:
        arguments = read_json(arguments_start or "{}")
    except ValueError:  # Too long to have been read whole.
        arguments = {}
    if ask.kind == "limit":
        return f"Raise the limit to {in_words(arguments)}?"
    call = f"Call {ask.tool}" if ask.kind == "approval" else f"Lost a call to {ask.tool}"
    given = ", ".join(f"{name}: {_value(value)}" for name, value in arguments.items())
    return revealed(_cut(f"{call} with {given}" if given else call, _CHARS))


def _value(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} {'item' if isinstance(value, list) else 'field'}{'s' * (len(value) != 1)}"
    return f"“{_cut(value, _VALUE_CHARS)}”" if isinstance(value, str) else to_json(value)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
