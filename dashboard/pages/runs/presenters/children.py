"""Models name a child by its conversation, and pages link to its runs.

JOINED: What a parent read about its children, turned from JSON into something that a person can read.

JOINED: A child's question to its parent, ready for a person to answer in the parent's place.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.payloads import Payload, Prose, markdown_payload, prose
from handrail_server.runs.engine.core import state as engine
from handrail_server.runs.engine.core.state import ENDINGS, ChildReport
from handrail_server.runs.models import Run
from handrail_server.runs.queries import history


class ChildLink(NamedTuple):
    run_id: int
    name: str


class ChildRuns:
    """Some children of a run's conversation. An id that a model made up finds nothing."""

    def __init__(self, run: Run, child_ids: Iterable[int]) -> None:
        runs = Run.objects.order_by("-id")
        parents = runs.filter(conversation_id=run.conversation_id).order_by().values("id")
        found = runs.filter(conversation_id__in=set(child_ids), parent_run_id__in=parents)
        self._newest_first: dict[int, list[tuple[datetime, ChildLink]]] = {}
        for child_id, began, id, name in found.values_list("conversation_id", "inserted_at", "id", "name"):
            self._newest_first.setdefault(child_id, []).append((began, ChildLink(id, name)))

    def at(self, child_id: int, moment: datetime) -> ChildLink | None:
        """The run that was the child's latest then."""
        return next((relative for began, relative in self._newest_first.get(child_id, ()) if began <= moment), None)


_MOST_CARDS = 20
_WORDLESS = {"idle": "It stopped without a result, and can be continued.", "cancelling": "It was told to stop."}


@dataclass(frozen=True)
class ReportCard:
    run_id: int
    name: str
    state: str
    """As it was when the parent read it."""
    text: Payload | None


@dataclass(frozen=True)
class ReportCards:
    shown: list[ReportCard]
    more: int
    whole: Payload
    """The text that the model read."""
    note: str = ""


def reports_in_message(message: str, url: str) -> ReportCards:
    """The message is a heading, and then a report on each line."""
    return _cards([_report(_split(line)[0]) for line in message.split("\n")[1:]], message, url)


def reports_in_result(result: str, url: str) -> ReportCards | None:
    """Those in the result of a call about children, or None if it is plain words."""
    value, note = _split(result)
    entries = value.get("children", [value]) if isinstance(value, dict) else value
    reports = [_report(entry) for entry in entries] if isinstance(entries, list) else []
    if not any(reports):
        return None
    if unknown := reports.count(None):
        note = f"{unknown} of the ids named no child. {note}".strip()
    return _cards(reports, result, url, note)


def launch_result(result: str, child_run_id: int) -> str:
    """In place of a report it may be the child's `on_failure` advice, or an error."""
    value, note = _split(result)
    if (report := _report(value)) is None or report.run_id != child_run_id:
        return result
    under_way = "" if report.status in ENDINGS else "Started in the background."
    return "\n\n".join(filter(None, [_words(report) or under_way, note]))


def _split(text: str) -> tuple[Any, str]:
    """The JSON that a text begins with, and what follows it, such as an approver's note."""
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None, text
    return value, text[end:].strip()


def _report(value: Any) -> ChildReport | None:
    try:
        return msgspec.convert(value, ChildReport)
    except msgspec.ValidationError:
        return None


def _words(report: ChildReport) -> str:
    question = report.question and f"It asks: {report.question}"
    said = report.output or report.error or report.advice or question or _WORDLESS.get(report.status)
    return "\n\n".join(filter(None, [said, report.note]))


def _cards(found: list[ChildReport | None], text: str, url: str, note: str = "") -> ReportCards:
    reports = [report for report in found if report]
    shown = [
        ReportCard(
            report.run_id,
            report.name,
            report.status,
            markdown_payload(words, url) if (words := _words(report)) else None,
        )
        for report in reports[:_MOST_CARDS]
    ]
    return ReportCards(shown, len(reports) - len(shown), Payload(url, len(text.encode())), note)


@dataclass(frozen=True)
class QuestionToParent:
    call_id: str
    text: Prose | None
    """None if it has closed, and only a refused answer is left to show."""
    draft: Draft


def show_question(visit: Visit, run: Run, live: engine.Run | None) -> QuestionToParent | None:
    draft = visit.draft.of("answer")
    if live is None or (asking := live.asking_parent) is None:
        return QuestionToParent("", None, draft) if draft.status != 200 else None
    call, wait = asking
    reply = history.list_events(run).filter(type="llm_response").values_list("sequence", flat=True).last()
    text = prose(wait.question, visit.url("event", run.id, reply, part=call.id), is_markdown=True)
    return QuestionToParent(call.id, text, draft)
