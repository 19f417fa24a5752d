"""What the message about an ask says, and which buttons it offers.

Buttons are offered only if the message shows all that they decide: every argument, or the whole question and its
choices. A click is checked against the same function, so nothing counts that the ask's message would not offer now.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from handrail.text import reveal
from handrail.wire import to_json
from handrail_server.runs.actions.asks import Outcome
from handrail_server.runs.models import Ask
from handrail_server.runs.queries.ask_progress import earlier_edit, recorded_approvals

MAX_CHARS = 3000
"""The longest text in one block. This is Slack's limit for a section. It documents none for rich text."""
_MAX_BUTTONS = 25
_LABEL = re.compile(r"[^&<>\n\t]{1,30}")
"""A choice that a button can show exactly. Slack cuts a label off at about 30 characters, and decodes `&amp;`."""
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)

_DECISION_LABELS = {
    "approval": ("Approve", "Deny"),
    "lost_call": ("Run it again", "Fail it"),
    "limit": ("Raise the limit", "Stop the run"),
}
_TITLES = {
    "question": "{agent} has a question",
    "approval": "{agent} asks to call {tool}",
    "lost_call": "{agent} has lost a call to {tool}",
    "limit": "{agent} has reached a limit",
}
_ENDINGS = {
    "expired": "Expired: nobody decided in time.",
    "cancelled": "Cancelled: nothing is left to decide.",
    "superseded": "Superseded: nothing is left to decide.",
}


class Button(NamedTuple):
    id: str
    label: str
    outcome: Outcome
    answer: str | None = None


@dataclass(frozen=True)
class Content:
    """Every text here is plain, and may come from a model."""

    title: str
    text: str
    """The sentence, or the question."""
    exact: str
    """The arguments or the numbered choices, one to a line."""
    notes: list[str]
    """Why it is asked, and how far the decision has come."""
    buttons: list[Button]


def content_of(ask: Ask, progress: str = "", *, awaits_only_user: bool = False) -> Content:
    """`progress` says who has approved an open ask, and who still must."""
    title = _TITLES[ask.kind].format(agent=ask.run.agent.name, tool=ask.tool)
    # An approval's `question` only repeats its tool and its first arguments.
    text = _revealed(ask.sentence or "" if ask.kind == "approval" else ask.question)
    exact, buttons = _choices(ask.choices or []) if ask.kind == "question" else _call(ask)
    # After an edit, the reason would give the totals of other arguments than those shown.
    notes = [f"Why: {ask.reason}"] if ask.reason and ask.edited_arguments is None else []
    if ask.tool and ask.run.started_by:
        notes.append(f"Run started by {ask.run.started_by}.")
    if edit := earlier_edit(ask):
        notes.append(f"Edited by {edit.by}: these are not the agent's own arguments.")
    notes.append(progress if ask.status == "open" else _ending(ask))
    if len(exact) > MAX_CHARS or len(buttons) > _MAX_BUTTONS or (ask.kind == "question" and len(text) > MAX_CHARS):
        exact, buttons = "", []
        notes.append("This is too long to show here in full. Read it in Handrail.")
    if (ask.kind, ask.audience, ask.status) == ("question", "user", "open"):
        buttons = []
        notes.append("This question is for the run's user, and not for staff.")
    if awaits_only_user:
        buttons = []
    notes = [_cut(_revealed(note), MAX_CHARS // 3) for note in notes if note]
    return Content(_revealed(title), _cut(text, MAX_CHARS), exact, notes, buttons * (ask.status == "open"))


def fingerprint(ask: Ask) -> str:
    """Identifies what a message shows of an ask. Each button carries it, and counts only while it is the same.

    The id alone would not do: after a restore from a backup, a new ask can have the id that an old message names.
    """
    shown = [ask.id, ask.inserted_at.timestamp(), ask.tool, ask.current_arguments, ask.question, ask.choices]
    return hashlib.sha256(to_json(shown).encode()).hexdigest()[:32]


def _call(ask: Ask) -> tuple[str, list[Button]]:
    """Values are JSON, so that a line break in one can't pass for another argument."""
    lines = (
        f"{name if _PLAIN_NAME.fullmatch(name) else to_json(name)}: {to_json(value)}"
        for name, value in (ask.current_arguments or {}).items()
    )
    approve, deny = _DECISION_LABELS[ask.kind]
    return _revealed("\n".join(lines)), [Button("approve", approve, "approved"), Button("deny", deny, "denied")]


def _choices(choices: list[str]) -> tuple[str, list[Button]]:
    """If a button can't show some choice, all of them are listed, and the buttons give their numbers."""
    fit = all(_LABEL.fullmatch(choice) and _revealed(choice) == choice for choice in choices)
    numbered = list(enumerate(choices, 1))
    buttons = [Button(f"choice-{n}", choice if fit else f"Choice {n}", "answered", choice) for n, choice in numbered]
    return "" if fit else _revealed("\n".join(f"{n}. {to_json(choice)}" for n, choice in numbered)), buttons


def _ending(ask: Ask) -> str:
    if ask.status == "superseded" and ask.edited_arguments is not None:
        return f"{ask.decided_by} edited the arguments. A new ask replaces this one, and earlier approvals are void."
    if ask.status in _ENDINGS:
        return _ENDINGS[ask.status]
    by = f"{ask.decided_by} for {ask.on_behalf_of}" if ask.on_behalf_of else ask.decided_by
    if ask.status == "approved" and len(approvals := recorded_approvals(ask)) > 1:
        by = ", ".join(each.by for each in approvals)
    edited = ", with edited arguments" * (ask.edited_arguments is not None)
    return f"{ask.status.capitalize()} by {by}{edited}" + (f": {ask.answer}" if ask.answer else ".")


def _revealed(text: str) -> str:
    """Escapes the invisible characters of each line. It stops just past `MAX_CHARS`, beyond which nothing is shown."""
    return "\n".join(map(reveal, text[: MAX_CHARS + 1].split("\n")))


def _cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"
