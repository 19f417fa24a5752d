"""The input schema of a notification destination."""

import base64
import binascii
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from django.conf import settings
from pydantic import AfterValidator, Field

from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import Name, StrictSchema, parse_changes
from handrail_server.tenants.vault.schema import Secret, check_http_url

Kind = Literal["webhook", "slack", "slack_app", "ntfy", "email"]
EventName = Literal[
    "ask.opened",
    "ask.reminder",
    "ask.decided",
    "run.completed",
    "run.failed",
    "run.cancelled",
    "run.blocked",
    "budget.warning",
]
SECRET_PREFIX = "whsec_"

_READ_ONLY = ("id", "inserted_at", "updated_at", "created_by")
_Seconds = Annotated[int, Field(ge=1, le=30 * 86_400)]


def _check_email(text: str) -> str:
    if not re.fullmatch(r"[\w.+'=-]{1,64}@[a-zA-Z0-9.-]{1,189}", text := text.strip(), re.ASCII):
        raise ValueError("must be a plain e-mail address, such as ops@example.com")
    return text


def _check_channel(text: str) -> str:
    if not re.fullmatch(r"#?[\w.-]{1,80}", text := text.strip()):
        raise ValueError("must be a channel's id or name, such as C0123456789 or #approvals")
    return text


class WrittenWebhook(StrictSchema):
    name: Name
    kind: Kind = "webhook"
    url: Annotated[str, AfterValidator(lambda url: check_http_url(url, "https://example.com/handrail"))] | None = None
    """For ntfy, this is the URL of the topic. A Slack app needs one only if Slack's API is not at slack.com."""
    secret: Annotated[Secret | None, Field(repr=False)] = None
    """For a webhook, the signing secret, which is generated if none is given. For ntfy, an access token."""
    channel: Annotated[str, AfterValidator(_check_channel)] | None = None
    """For a Slack app, the channel to post in."""
    bot_token: Annotated[Secret | None, Field(repr=False)] = None
    """For a Slack app. It is never shown."""
    signing_secret: Annotated[Secret | None, Field(repr=False)] = None
    """For a Slack app, the secret with which Slack signs clicks. It is never shown."""
    recipients: Annotated[list[Annotated[str, AfterValidator(_check_email)]], Field(max_length=20)] = []
    events: Annotated[list[EventName], Field(min_length=1)] = [
        "ask.opened",
        "ask.reminder",
        "run.failed",
        "run.blocked",
        "budget.warning",
    ]
    agent_ids: Annotated[list[Annotated[int, Field(ge=1, le=MAX_ID)]], Field(max_length=500)] = []
    """The agents to notify about. Empty means all. A sub-agent's ask also counts as an ask of its root agent."""
    remind_after: _Seconds = 3600
    blocked_after: _Seconds = 300
    enabled: bool = True


def parse_webhook(data: Mapping[str, Any], current: WrittenWebhook | None = None) -> WrittenWebhook:
    """Validates a new destination or, if `current` is given, that destination with the keys of `data` changed."""
    new = parse_changes(WrittenWebhook, data, current, _READ_ONLY)
    errors = _slack_app_errors(new)
    if new.kind == "email":
        if not new.recipients:
            errors["recipients"] = "must hold at least one address"
        if new.url:
            errors["url"] = "must be null for e-mail"
        if settings.MAIL_SERVER is None and new.enabled:
            errors["kind"] = "E-mail can't be sent until the server has HANDRAIL_SMTP_URL and HANDRAIL_MAIL_FROM"
    else:
        if not new.url and new.kind != "slack_app":
            errors["url"] = "is required"
        if new.recipients:
            errors["recipients"] = "must be empty unless the kind is email"
    if new.kind == "ntfy" and new.url and not re.search(r"/[\w-]{1,64}/?$", urlsplit(new.url).path, re.ASCII):
        errors["url"] = "must end in the topic, such as https://ntfy.example.com/agents"
    if new.secret and new.kind in ("slack", "slack_app", "email"):
        errors["secret"] = f"must be null for {new.kind}"
    elif new.secret and new.kind == "webhook" and not _is_signing_secret(new.secret):
        errors["secret"] = f"must be {SECRET_PREFIX} and then 24 to 64 bytes in Base64. Leave it out to have one made."
    if current and new.kind != current.kind:
        errors = {"kind": "can't be changed. Add another notification instead."}
    if errors:
        raise Invalid({key: [text] for key, text in errors.items()})
    return new


def _slack_app_errors(new: WrittenWebhook) -> dict[str, str]:
    values = {"channel": new.channel, "bot_token": new.bot_token, "signing_secret": new.signing_secret}
    if new.kind != "slack_app":
        return {key: "must be null unless the kind is slack_app" for key, value in values.items() if value}
    errors = {key: "is required" for key, value in values.items() if not value}
    if new.bot_token and not new.bot_token.startswith("xoxb-"):
        errors["bot_token"] = "must be the app's Bot User OAuth Token, which starts with xoxb-"
    if new.signing_secret and not re.fullmatch(r"\w{16,}", new.signing_secret):
        errors["signing_secret"] = "must be the Signing Secret from the app's Basic Information"
    if new.url and ("?" in new.url or "#" in new.url or not new.url.rstrip("/").endswith("/api")):
        errors["url"] = "must be null, or the root of Slack's API, such as https://slack-gov.com/api"
    return errors


def _is_signing_secret(text: str) -> bool:
    try:
        key = base64.b64decode(text.removeprefix(SECRET_PREFIX), validate=True)
    except binascii.Error:
        return False
    return text.startswith(SECRET_PREFIX) and 24 <= len(key) <= 64
