"""A notification in words, for the kinds that people read."""

from decimal import Decimal
from typing import Any, NamedTuple

from handrail_server.tenants.money import dollars, to_nanos

_MOST_CHARS = 900
"""At four bytes each they fit ntfy's 4,096, past which a message becomes an attachment."""
_WANTS = {
    "question": "has a question",
    "approval": "needs an approval",
    "lost_call": "has lost a call",
    "limit": "has reached a limit",
}


class Words(NamedTuple):
    title: str
    text: str
    url: str


def in_words(body: dict[str, Any]) -> Words:
    title, text = _said(body["type"], body["data"])
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text[: _MOST_CHARS + 1]).strip()
    cut = text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 1]}…"
    return Words(" ".join(f"[{body['data']['tenant']}] {title}".split()), cut or title, body["data"]["url"])


def _said(event: str, data: dict[str, Any]) -> tuple[str, str]:
    if ask := data.get("ask"):
        if event == "ask.decided":
            by = f" by {ask['on_behalf_of'] or ask['decided_by']}" if ask["decided_by"] else ""
            return f"An ask of {ask['agent']} is closed: {ask['status']}{by}", ask["question"]
        return f"{'Still open: ' * (event == 'ask.reminder')}{ask['agent']} {_WANTS[ask['kind']]}", ask["question"]
    if run := data.get("run"):
        how = {"run.blocked": "is blocked", "run.cancelled": "was cancelled"}.get(event, event.removeprefix("run."))
        return f"Run {run['id']} of {run['name']} {how}", run["blocked_on"] or run["error"] or run["output"] or ""
    if budget := data.get("budget"):
        spent, monthly = (dollars(to_nanos(Decimal(budget[key]))) for key in ("spent_usd", "monthly_usd"))
        return "The budget is running out", f"{spent} of {monthly} is spent in {budget['month']}."
    return "A test from Handrail", "Notifications reach this place."
