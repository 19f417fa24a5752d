"""Writes all that is held about an end user as one JSON document, piece by piece, so that it needs little memory.

No piece holds a database cursor, because the next one may be read on another thread.
"""

import base64
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from django.db.models import Model, QuerySet
from django.db.models.functions import Coalesce, Length
from django.utils import timezone

from handrail.wire import to_json
from handrail_server.integrations.notifications.models import Delivery
from handrail_server.integrations.retention.erasure import HeldData
from handrail_server.runs.evals.models import EvalCall, SuiteRun
from handrail_server.runs.files import storage
from handrail_server.runs.models import Ask, Feedback, File, Run, RunFile
from handrail_server.runs.queries import history
from handrail_server.runs.queries.calls import CallFilters, search_calls
from handrail_server.runs.queries.feedback import RunFeedback
from handrail_server.runs.serializers import serialize_asks, serialize_runs
from handrail_server.tenants import audit
from handrail_server.tenants.roles import Actor, Permission

Row = TypeVar("Row", bound=Model)

FILENAME = "end-user.json"
"""It leaves out the user, because a browser keeps the names of downloads."""

_ROWS_AT_ONCE = 20
_IDS_AT_ONCE = 200
_CHARS_AT_ONCE = 1_000_000
_RUN_TEXTS = ("user_message", "context", "output")
_MEMORY = ("id", "agent_id", "title", "body", "tags", "run_id", "saved_by", "edited_by", "inserted_at", "updated_at")


def export(actor: Actor, user: str) -> Iterator[str]:
    """Checks the request and records it at once. The data is read while the result is."""
    actor.require(Permission.INSPECT)
    held = HeldData(actor.tenant.id, user)
    audit.record(actor, "end_user.export", held.audit_target())
    return _document(actor, held)


def _document(actor: Actor, held: HeldData) -> Iterator[str]:
    conversations, asks = held.conversations.defer("state"), Ask.objects.select_related("run__agent")
    lists: dict[str, Iterable[object]] = {
        "conversations": _columns(_pages(conversations), "id", "agent_id", "key", "root_id", "inserted_at"),
        "runs": (run.model_dump() for page in _pages(held.runs) for run in serialize_runs(held.tenant_id, page)),
        "events": (event for page in _pages(held.runs.defer(*_RUN_TEXTS)) for event in _events(page)),
        "asks": (ask.model_dump() for page in _of_runs(held, asks) for ask in serialize_asks(actor, page)),
        "feedback": _columns(_of_runs(held, Feedback.objects.all()), *RunFeedback.model_fields),
        "calls": _calls(actor, held.user),
        "memories": _columns(_pages(held.memories.defer("heading_words", "body_words")), *_MEMORY),
        "prompts": _prompts(held),
        "notifications": _notifications(held),
        "eval_replies": _eval_replies(held),
        "suite_checks": _suite_checks(held),
        "audit_entries": _columns(
            _pages(held.audit_entries), "id", "actor", "action", "target", "run_id", "details", "inserted_at"
        ),
    }
    yield f'{{"data":{{"user":{to_json(held.user)},"exported_at":{to_json(timezone.now())}'
    for name, items in lists.items():
        yield from _list(name, ([to_json(item)] for item in items))
    yield from _list("files", map(_file, _files(held)))
    yield "}}\n"


def _list(name: str, items: Iterable[Iterable[str]]) -> Iterator[str]:
    yield f',\n"{name}":['
    for index, pieces in enumerate(items):
        yield ",\n" if index else "\n"
        yield from pieces
    yield "]"


def _pages(rows: QuerySet[Row], size: int = _ROWS_AT_ONCE) -> Iterator[list[Row]]:
    page = list(rows.order_by("pk")[:size])
    while page:
        yield page
        page = list(rows.filter(pk__gt=page[-1].pk).order_by("pk")[:size]) if len(page) == size else []


def _run_ids(held: HeldData) -> Iterator[list[int]]:
    return ([run.id for run in page] for page in _pages(held.runs.only("id"), _IDS_AT_ONCE))


def _of_runs(held: HeldData, rows: QuerySet[Row]) -> Iterator[list[Row]]:
    return (page for ids in _run_ids(held) for page in _pages(rows.filter(run_id__in=ids)))


def _columns(pages: Iterable[list[Row]], *names: str) -> Iterator[dict[str, Any]]:
    return ({name: getattr(row, name) for name in names} for page in pages for row in page)


def _events(runs: list[Run]) -> Iterator[dict[str, Any]]:
    for run in runs:
        after = 0
        while last := _last_event_that_fits(run, after):
            for event in history.serialize_events(run, history.list_events(run, after).filter(sequence__lte=last)):
                yield {"run_id": run.id, **msgspec.to_builtins(event)}
            after = last


def _last_event_that_fits(run: Run, after: int) -> int | None:
    """The end of the next batch of events, which has at least one. None if there is no event after that sequence."""
    sizes = history.list_events(run, after).values_list("sequence", Length("data") + Coalesce(Length("message"), 0))
    last, room = None, _CHARS_AT_ONCE
    for sequence, size in sizes.order_by("sequence")[:_IDS_AT_ONCE]:
        last = sequence
        if (room := room - size) < 0:
            break
    return last


def _calls(actor: Actor, user: str) -> Iterator[dict[str, Any]]:
    search, older = search_calls(actor, CallFilters(user=user)), None
    while True:
        calls, older = search.page(_ROWS_AT_ONCE, older)
        yield from (call.model_dump() for call in calls)
        if older is None:
            return


def _prompts(held: HeldData) -> Iterator[dict[str, Any]]:
    after = ""
    while page := list(held.prompts.filter(digest__gt=after).order_by("digest")[:_ROWS_AT_ONCE]):
        yield from ({"digest": row.digest, **msgspec.json.decode(row.body)} for row in page)
        after = page[-1].digest


def _notifications(held: HeldData) -> Iterator[dict[str, Any]]:
    pages = _of_runs(held, Delivery.objects.all())
    for row in _columns(pages, "id", "webhook_id", "event", "run_id", "status", "body", "inserted_at"):
        body = msgspec.json.decode(row["body"])
        body["data"].pop("click", None)  # It has an address with which anyone can post in Slack.
        yield row | {"body": body}


def _eval_replies(held: HeldData) -> Iterator[dict[str, Any]]:
    for ids in _run_ids(held):
        for page in _pages(EvalCall.objects.filter(case__run_id__in=ids).select_related("case")):
            for call, row in zip(page, _columns([page], "role", "step", "model", "reply", "failure"), strict=True):
                yield {"eval_id": call.case.eval_id, "run_id": call.case.run_id, **row}


def _suite_checks(held: HeldData) -> Iterator[dict[str, Any]]:
    for ids in _run_ids(held):
        yield from _columns(_pages(SuiteRun.objects.filter(run_id__in=ids)), "suite_id", "run_id", "checks")


def _files(held: HeldData) -> Iterator[File]:
    """Each file once, with the first of the user's runs that has it."""
    for ids in _run_ids(held):
        files = File.objects.filter(id__in=RunFile.objects.filter(run_id__in=ids).values("file_id"))
        earlier = held.runs.filter(id__lt=ids[0]).values("id")
        for page in _pages(files):
            seen = set(RunFile.objects.filter(file__in=page, run_id__in=earlier).values_list("file_id", flat=True))
            yield from (file for file in page if file.id not in seen)
    for page in _pages(held.unattached_uploads):
        yield from page


def _file(file: File) -> Iterator[str]:
    (facts,) = _columns([[file]], "id", "name", "media_type", "size", "sha256", "uploaded_by", "inserted_at")
    yield to_json(facts).removesuffix("}") + ',"content_base64":"'
    rest = b""
    for chunk in storage.read(file):
        data = rest + chunk
        whole = len(data) - len(data) % 3  # Pieces of base64 can be joined only if they have no padding.
        yield base64.b64encode(data[:whole]).decode()
        rest = data[whole:]
    yield base64.b64encode(rest).decode() + '"}'
