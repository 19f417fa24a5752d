"""What a parent read about its children, turned from JSON into something that a person can read."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from handrail_server.dashboard.views.shown.payloads import Payload, written
from handrail_server.runs.engine.state import ENDINGS, Report

_MOST_CARDS = 20
_WORDLESS = {"idle": "It stopped without a result, and can be continued.", "cancelling": "It was told to stop."}


@dataclass(frozen=True)
class Card:
    run_id: int
    name: str
    state: str
    """As it was when the parent read it."""
    text: Payload | None


@dataclass(frozen=True)
class Cards:
    shown: list[Card]
    more: int
    whole: Payload
    """The text that the model read."""
    note: str = ""


def fed_reports(message: str, url: str) -> Cards:
    """The message is a heading, and then a report on each line."""
    return _cards([_report(_split(line)[0]) for line in message.split("\n")[1:]], message, url)


def returned_reports(result: str, url: str) -> Cards | None:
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


def _report(value: Any) -> Report | None:
    try:
        return msgspec.convert(value, Report)
    except msgspec.ValidationError:
        return None


def _words(report: Report) -> str:
    question = report.question and f"It asks: {report.question}"
    said = report.output or report.error or report.advice or question or _WORDLESS.get(report.status)
    return "\n\n".join(filter(None, [said, report.note]))


def _cards(found: list[Report | None], text: str, url: str, note: str = "") -> Cards:
    reports = [report for report in found if report]
    shown = [
        Card(report.run_id, report.name, report.status, written(words, url) if (words := _words(report)) else None)
        for report in reports[:_MOST_CARDS]
    ]
    return Cards(shown, len(reports) - len(shown), Payload(url, len(text.encode())), note)
