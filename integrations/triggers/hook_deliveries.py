"""Handles a request to an inbound hook: verifies its signature, extracts the message, and starts a run.

Senders repeat deliveries. A repeat that `_identity` recognizes gets the id of the first delivery's run, and starts no
other.
"""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from django.conf import settings
from django.db import Error
from django.utils import timezone

from handrail.text import clean_text, deeper_than, read_json
from handrail_server.integrations.triggers import signatures
from handrail_server.integrations.triggers.models import Hook, HookDelivery
from handrail_server.runs.actions.messages import NewMessage, SendMessage
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.encryption import decrypt
from handrail_server.tenants.base.errors import Forbidden, Invalid, NotFound, RequestError, Unavailable
from handrail_server.tenants.base.tokens import digest
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor

logger = logging.getLogger(__name__)

_ID_HEADERS = ("Idempotency-Key", "webhook-id", "X-GitHub-Delivery")
_ID_KEYS = {"stripe": "id", "slack": "event_id"}
_MAX_KEY_CHARS = 200
_FORM = "x-www-form-urlencoded"
_SSL_CHECK = re.compile(rb"(^|&)ssl_check=1(&|$)")


@dataclass(frozen=True)
class Received:
    hook: Hook
    run_id: int | None = None
    """None if the request was only a check that the hook exists, or Slack's notice about its rate limit."""
    challenge: str | None = None
    """The text that Slack expects back when it verifies the URL."""


def receive(token: str, headers: Mapping[str, str], body: bytes) -> Received:
    """Handles a delivery, and records its outcome on the hook for admins to see."""
    hook = Hook.objects.select_related("tenant").filter(token_digest=digest(token), enabled=True).first()
    if hook is None:
        raise NotFound("There is no hook at this address, or it is switched off.")
    if hook.tenant.suspended_at:
        raise Forbidden("This hook's tenant is suspended.")
    try:
        received = _handle(hook, headers, body)
    except Unavailable:
        raise  # Don't record the error on the hook. That would wait for the same unavailable database.
    except RequestError as error:
        _record_outcome(hook, last_error=error.message)
        raise
    _record_outcome(hook, last_error=None, last_run_id=received.run_id or hook.last_run_id)
    return received


def _record_outcome(hook: Hook, **outcome: Any) -> None:
    """Only logs a database error. The run may have started, and an error response would make the sender repeat it."""
    try:
        Hook.objects.filter(id=hook.id).update(last_tried_at=timezone.now(), **outcome)
    except Error as error:
        logger.warning("The latest delivery to hook %s could not be noted on it: %s", hook.id, error)


def _handle(hook: Hook, headers: Mapping[str, str], body: bytes) -> Received:
    is_slack = hook.signature_type == "slack"
    if is_slack and _FORM in headers.get("Content-Type", "") and _SSL_CHECK.search(body):
        return Received(hook)  # Slack sometimes checks a slash command's certificate, and may not sign that.
    if hook.sealed_secret:
        signatures.verify(hook.signature_type, decrypt(hook.sealed_secret), headers, body)
    payload = _parse_body(headers, body)
    if is_slack and _text_at(payload, "type") == "url_verification":
        return Received(hook, challenge=_text_at(payload, "challenge"))
    if headers.get("X-GitHub-Event") == "ping" or (is_slack and _text_at(payload, "type") == "app_rate_limited"):
        return Received(hook)
    if not (content := (_text_at(payload, hook.message_path) or _as_text(payload))).strip():
        raise Invalid.field("body", "is empty, so there is no message")
    size = settings.LIMITS.require("message_bytes", "message", content)
    # With "queue", the message waits for a busy conversation. It is never taken as the answer to an open question.
    message = NewMessage(content=content, conversation_key=_conversation_key(hook, payload), if_busy="queue")
    actor = Actor(
        hook.tenant, Role.CLIENT, f"hook:{hook.name}", stands_for=tuple(sorted({*hook.authors, *hook.makers}))
    )
    send = SendMessage(actor, hook.agent_id, message, None, "webhook", size)
    identity = _identity(hook, headers, body, payload)
    return Received(hook, commit(_SendOnce(hook.tenant_id, hook.id, identity, send, size)))


@dataclass
class _SendOnce(Command):
    """Sends the message, unless a delivery with the same identity has already started a run."""

    tenant_id: int
    hook_id: int
    identity: str | None
    send: SendMessage
    size: int

    def run(self, batch: Batch) -> int:
        if self.identity is None:
            return self.send.run(batch)
        key = {"hook_id": self.hook_id, "digest": self.identity}
        if earlier := HookDelivery.objects.filter(**key).first():
            return earlier.run_id
        run_id = self.send.run(batch)
        # If another node is storing the same delivery, this insert fails. The writer retries, and finds that row above.
        HookDelivery.objects.create(**key, run_id=run_id, inserted_at=to_datetime(batch.now))
        return run_id


def _parse_body(headers: Mapping[str, str], body: bytes) -> Any:
    """Parses the body as JSON, a form, or plain text. JSON comes first, because `curl -d` labels any body as a form."""
    try:
        text = clean_text(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RequestError(f"The body is not UTF-8, at byte {error.start}.") from None
    settings.LIMITS.require_few_items("body", text)
    payload: Any = text
    try:
        payload = read_json(text)
    except ValueError as error:
        if "json" in (content_type := headers.get("Content-Type", "")):
            raise RequestError(f"The body is not valid JSON: {error}") from None
        if _FORM in content_type and "=" in text:
            with contextlib.suppress(ValueError):
                payload = {clean_text(name): clean_text(value) for name, value in parse_qsl(text, max_num_fields=1000)}
                payload = read_json(payload.get("payload", ""))  # GitHub and Slack put JSON in this form field.
    if deeper_than(payload, settings.LIMITS.json_depth):
        raise RequestError(f"The body is nested too deeply ({settings.LIMITS.describe('json_depth')}).")
    return payload


def _text_at(payload: Any, path: str | None) -> str:
    """The value at a dotted path such as `commits.0.message`, as text. Empty if there is none."""
    if not path:
        return ""
    for part in path.split("."):
        if isinstance(payload, list):
            payload = next((item for at, item in enumerate(payload) if str(at) == part), None)
        else:
            payload = payload.get(part) if isinstance(payload, dict) else None
    text = "" if payload is None else _as_text(payload)
    return text if text.strip() else ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _conversation_key(hook: Hook, payload: Any) -> str | None:
    """The key starts with the hook's id, so that a sender can only reach this hook's conversations."""
    if not (value := _text_at(payload, hook.conversation_key_path)):
        return None
    return f"hook_{hook.id}_{value if len(value) <= _MAX_KEY_CHARS else digest(value)}"


def _identity(hook: Hook, headers: Mapping[str, str], body: bytes, payload: Any) -> str | None:
    """A hash that is the same for a delivery and its repeats: of the sender's id for it, or else of the signed body.

    It is None for an unsigned delivery without an id, because that sender may really mean to send the same body twice.
    """
    if hook.signature_type in _ID_KEYS:
        given = _text_at(payload, _ID_KEYS[hook.signature_type])
    elif hook.signature_type == "github":
        given = headers.get("X-GitHub-Delivery", "")
    else:
        given = next(filter(None, map(headers.get, _ID_HEADERS)), "")
    if given:
        return digest(given)
    return None if hook.signature_type == "none" else hashlib.sha256(body).hexdigest()
