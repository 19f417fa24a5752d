"""A notification in words, for the kinds that people read.

JOINED: A delivery as its receiver takes it. It is made for each attempt, so a signature is never stale.
"""

import html
import json
from datetime import UTC, datetime
from decimal import Decimal
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, parseaddr
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from msgspec.structs import replace

from handrail.notification_payloads import HttpPost, Mail
from handrail.wire import Failure, to_json
from handrail_server.integrations.notifications.models import Delivery
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.integrations.notifications.webhooks import as_written
from handrail_server.tenants.base.money import format_dollars, to_nanos

_MOST_CHARS = 900
"""At four bytes each they fit ntfy's 4,096, past which a message becomes an attachment."""
_WANTS = {
    "question": "has a question",
    "approval": "needs an approval",
    "lost_call": "has lost a call",
    "limit": "has reached a limit",
}


class _Summary(NamedTuple):
    title: str
    text: str
    url: str


def _summarize(body: dict[str, Any]) -> _Summary:
    title, text = _said(body["type"], body["data"])
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text[: _MOST_CHARS + 1]).strip()
    cut = text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 1]}…"
    return _Summary(" ".join(f"[{body['data']['tenant']}] {title}".split()), cut or title, body["data"]["url"])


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
        spent, monthly = (format_dollars(to_nanos(Decimal(budget[key]))) for key in ("spent_usd", "monthly_usd"))
        return "The budget is running out", f"{spent} of {monthly} is spent in {budget['month']}."
    return "A test from Handrail", "Notifications reach this place."


_JSON = {"Content-Type": "application/json"}
_SLACK_CHARS = 2900
"""A section's text may have 3,000."""


def build_payload(delivery_id: int) -> HttpPost | Mail | Failure:
    if (delivery := Delivery.objects.select_related("webhook").filter(id=delivery_id).first()) is None:
        return Failure("It was deleted.", "refused")
    to = as_written(delivery.webhook)
    if to.kind == "webhook":
        return _signed(to, delivery)
    words = _summarize(json.loads(delivery.body))
    if to.kind == "email":
        return _mail(to, delivery, words)
    return replace(_slack(to, words) if to.kind == "slack" else _ntfy(to, words), is_refusal_final=True)


def _signed(to: WrittenWebhook, delivery: Delivery) -> HttpPost:
    from standardwebhooks import Webhook  # Slow to load.

    assert to.url
    assert to.secret
    now = datetime.now(UTC)
    headers = {
        "webhook-id": delivery.message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(to.secret).sign(delivery.message_id, now, delivery.body),
    }
    return HttpPost(to.url, _JSON | headers, delivery.body)


def _slack(to: WrittenWebhook, words: _Summary) -> HttpPost:
    """With `&`, `<` and `>` escaped, and `verbatim` set, a model's text can neither mention nor link."""
    assert to.url
    title, text = (html.escape(each, quote=False)[:_SLACK_CHARS] for each in (words.title, words.text))
    blocks = [
        {"type": "section", "text": {"type": "mrkdwn", "text": each, "verbatim": True}}
        for each in (f"*{title}*", text, f"<{words.url}|Open in Handrail>")
    ]
    return HttpPost(to.url, _JSON, to_json({"text": title, "blocks": blocks, "unfurl_links": False}))


def _ntfy(to: WrittenWebhook, words: _Summary) -> HttpPost:
    """As JSON, to the server's root, so that no text goes into a header."""
    address = urlsplit(to.url or "")
    root, _, topic = address.path.rstrip("/").rpartition("/")
    body = to_json({"topic": topic, "title": words.title, "message": words.text, "click": words.url})
    token = {"Authorization": f"Bearer {to.secret}"} if to.secret else {}
    return HttpPost(address._replace(path=f"{root}/").geturl(), _JSON | token, body)


def _mail(to: WrittenWebhook, delivery: Delivery, words: _Summary) -> Mail | Failure:
    if (server := settings.MAIL_SERVER) is None:
        return Failure("The server has no HANDRAIL_SMTP_URL.")
    sender = parseaddr(server.sender)[1]
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["To"] = server.sender, ", ".join(to.recipients)
    message["Subject"] = words.title.replace("=?", "= ?")  # The library would decode an encoded word, breaks and all.
    message["Date"] = format_datetime(delivery.inserted_at)
    message["Message-ID"] = f"<{delivery.message_id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    quoted = "".join(f"> {line}\n" for line in words.text.splitlines())
    message.set_content(f"{words.title}\n{words.url}\n\n{quoted}")
    return Mail(server, sender, tuple(to.recipients), message.as_string())
