"""Verifies the signatures of GitHub, Slack and Stripe. Each is an HMAC-SHA256 that covers the raw body."""

import hmac
import time
from collections.abc import Mapping

from handrail_server.tenants.base.errors import Unauthorized

_TOLERANCE_SECONDS = 300
"""Slack and Stripe also sign a timestamp. It must be this close to the present, which limits replays."""


def verify(kind: str, secret: str, headers: Mapping[str, str], body: bytes) -> None:
    """Raises Unauthorized unless the request has a valid signature of this kind."""
    sent_at = None
    if kind == "github":
        signed, offered = body, [_header(headers, "X-Hub-Signature-256").removeprefix("sha256=")]
    elif kind == "slack":
        sent_at = _header(headers, "X-Slack-Request-Timestamp")
        signed, offered = f"v0:{sent_at}:".encode() + body, [_header(headers, "X-Slack-Signature").removeprefix("v0=")]
    else:
        # Stripe sends several signatures while its secret is being rotated.
        parts = [part.strip().partition("=") for part in _header(headers, "Stripe-Signature").split(",")]
        sent_at = next((value for name, _, value in parts if name == "t"), "")
        signed, offered = f"{sent_at}.".encode() + body, [value for name, _, value in parts if name == "v1"]
    expected = hmac.new(secret.encode(), signed, "sha256").hexdigest().encode()
    if not any(hmac.compare_digest(expected, each.encode()) for each in offered):
        raise Unauthorized("The signature doesn't match. Check that the sender and the hook have the same secret.")
    if sent_at is not None and not _is_recent(sent_at):
        raise Unauthorized(f"The signature's time is more than {_TOLERANCE_SECONDS} s from this server's.")


def _header(headers: Mapping[str, str], name: str) -> str:
    if not (value := headers.get(name, "").strip()):
        raise Unauthorized(f"The {name} header is missing.")
    return value


def _is_recent(seconds: str) -> bool:
    return seconds.isascii() and seconds.isdigit() and abs(time.time() - int(seconds[:15])) <= _TOLERANCE_SECONDS
