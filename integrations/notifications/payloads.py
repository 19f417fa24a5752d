"""Builds the HTTP request or the e-mail for a delivery.

A signed webhook gets the delivery's JSON body. Slack, ntfy and e-mail get a short text for people to read. The payload
is built again for each attempt, so that the timestamp in a signature is always fresh.
"""

import html
import json
import textwrap
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, parseaddr
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from msgspec.structs import replace

from handrail.notification_payloads import HttpPost, Mail, SlackCalls
from handrail.text import reveal
from handrail.wire import Failure, to_json
from handrail_server.integrations.notifications.models import SLACK_APP, Delivery
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.integrations.notifications.slack.payloads import interactive_payload, plain_payload
from handrail_server.integrations.notifications.webhooks import as_written
from handrail_server.tenants.base.money import format_usd

_MAX_TEXT_CHARS = 900
"""At up to four bytes each, this many fit in ntfy's 4,096 bytes. ntfy turns a longer message into an attachment."""
_MAX_SENTENCE_CHARS = 400
_KEPT_REASON_CHARS = 200
"""Arguments never take this much room from the reason. The reason also gets whatever room they leave."""
_JSON_HEADERS = {"Content-Type": "application/json"}
_MAX_SLACK_CHARS = 2900
"""Slack allows 3,000 characters in a section."""
_ASK_TITLES = {
    "question": "has a question",
    "approval": "needs an approval",
    "lost_call": "has lost a call",
    "limit": "has reached a limit",
}


class _Summary(NamedTuple):
    title: str
    text: str
    url: str
    has_sentence: bool = False


def build_payload(delivery_id: int) -> HttpPost | Mail | SlackCalls | Failure:
    """What the hosted worker should send, or a Failure if there is nothing that it could send."""
    if (delivery := Delivery.objects.select_related("webhook").filter(id=delivery_id).first()) is None:
        return Failure("It was deleted.", "refused")
    to = as_written(delivery.webhook)
    if to.kind == "webhook":
        return _signed_webhook(to, delivery)
    if to.kind == SLACK_APP and (payload := interactive_payload(to, delivery)):
        return payload
    summary = _summarize(json.loads(delivery.body))
    if to.kind == SLACK_APP:
        return plain_payload(to, summary.title, summary.text, summary.url)
    if to.kind == "email":
        return _mail(to, delivery, summary)
    return replace(_slack(to, summary) if to.kind == "slack" else _ntfy(to, summary), is_refusal_final=True)


def _signed_webhook(to: WrittenWebhook, delivery: Delivery) -> HttpPost:
    """Signs the body as the Standard Webhooks specification describes."""
    from standardwebhooks import Webhook  # Imported here because it is slow to load.

    assert to.url
    assert to.secret
    now = datetime.now(UTC)
    headers = {
        "webhook-id": delivery.message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(to.secret).sign(delivery.message_id, now, delivery.body),
    }
    return HttpPost(to.url, _JSON_HEADERS | headers, delivery.body)


def _slack(to: WrittenWebhook, summary: _Summary) -> HttpPost:
    """Escapes `&`, `<` and `>` and sets `verbatim`, so that a model's text can't mention people or create links."""
    assert to.url
    title, text = (html.escape(each, quote=False)[:_MAX_SLACK_CHARS] for each in (summary.title, summary.text))
    blocks = [
        {"type": "section", "text": {"type": "mrkdwn", "text": each, "verbatim": True}}
        for each in (f"*{title}*", text, f"<{summary.url}|Open in Handrail>")
    ]
    if summary.has_sentence:  # Otherwise a `~` in two arguments would strike out the words between them.
        blocks[1] = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return HttpPost(to.url, _JSON_HEADERS, to_json({"text": title, "blocks": blocks, "unfurl_links": False}))


def _ntfy(to: WrittenWebhook, summary: _Summary) -> HttpPost:
    """Posts JSON to the server's root. Posting to the topic's URL would put the title into an HTTP header."""
    address = urlsplit(to.url or "")
    root, _, topic = address.path.rstrip("/").rpartition("/")
    body = to_json({"topic": topic, "title": summary.title, "message": summary.text, "click": summary.url})
    token = {"Authorization": f"Bearer {to.secret}"} if to.secret else {}
    return HttpPost(address._replace(path=f"{root}/").geturl(), _JSON_HEADERS | token, body)


def _mail(to: WrittenWebhook, delivery: Delivery, summary: _Summary) -> Mail | Failure:
    if (server := settings.MAIL_SERVER) is None:
        return Failure("The server has no HANDRAIL_SMTP_URL.")
    sender = parseaddr(server.sender)[1]
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["To"] = server.sender, ", ".join(to.recipients)
    # `=?` starts an encoded word. The email library would decode it, including any line breaks that it hides.
    message["Subject"] = summary.title.replace("=?", "= ?")
    message["Date"] = format_datetime(delivery.inserted_at)
    message["Message-ID"] = f"<{delivery.message_id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    quoted = "".join(f"> {line}\n" for line in summary.text.splitlines())
    message.set_content(f"{summary.title}\n{summary.url}\n\n{quoted}")
    return Mail(server, sender, tuple(to.recipients), message.as_string())


def _summarize(body: dict[str, Any]) -> _Summary:
    """A delivery's body as a one-line title and a short text, without control characters."""
    title, text = _title_and_text(body["type"], body["data"])
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text[: _MAX_TEXT_CHARS + 1]).strip()
    cut = text if len(text) <= _MAX_TEXT_CHARS else f"{text[: _MAX_TEXT_CHARS - 1]}…"
    data = body["data"]
    has_sentence = bool((data.get("ask") or {}).get("sentence"))
    return _Summary(" ".join(f"[{data['tenant']}] {title}".split()), cut or title, data["url"], has_sentence)


def _title_and_text(event: str, data: dict[str, Any]) -> tuple[str, str]:
    if ask := data.get("ask"):
        if event == "ask.decided":
            by = f" by {ask['on_behalf_of'] or ask['decided_by']}" if ask["decided_by"] else ""
            return f"An ask of {ask['agent']} is closed: {ask['status']}{by}", _ask_text(ask)
        return f"{'Still open: ' * (event == 'ask.reminder')}{ask['agent']} {_ASK_TITLES[ask['kind']]}", _ask_text(ask)
    if run := data.get("run"):
        how = {"run.blocked": "is blocked", "run.cancelled": "was cancelled"}.get(event, event.removeprefix("run."))
        return f"Run {run['id']} of {run['name']} {how}", run["blocked_on"] or run["error"] or run["output"] or ""
    if budget := data.get("budget"):
        spent, monthly = (format_usd(budget[key]) for key in ("spent_usd", "monthly_usd"))
        return "The budget is running out", f"{spent} of {monthly} is spent in {budget['month']}."
    return "A test from Handrail", "Notifications reach this place."


def _ask_text(ask: dict[str, Any]) -> str:
    """The question or, for a call that has a sentence, that sentence with the exact arguments. Then the reason."""
    reason = f"Required by {ask['reason']}" if ask["kind"] == "approval" and ask["reason"] else ""
    if ask.get("sentence"):  # A delivery that an earlier release queued has no such key.
        sentence = _shorten(ask["sentence"], _MAX_SENTENCE_CHARS)
        room = _MAX_TEXT_CHARS - len(sentence) - min(len(reason), _KEPT_REASON_CHARS) - len("\n\n")
        arguments = ask["arguments"] if ask["edited_arguments"] is None else ask["edited_arguments"]
        call = reveal(f"{ask['tool']} {to_json(arguments)}"[: room + 1])
        if len(call) > room:
            call = f"The arguments of {ask['tool']} are too long to show here. Read them before you decide."
        text = f"{sentence}\n{call}\n"
    else:
        text = f"{ask['question']}\n"
    return text + _shorten(reason, max(_MAX_TEXT_CHARS - len(text), _KEPT_REASON_CHARS))


def _shorten(text: str, max_chars: int) -> str:
    """Cuts between words, because part of a number would read as a smaller number."""
    return textwrap.shorten(text, max_chars, placeholder=" …", break_on_hyphens=False)
