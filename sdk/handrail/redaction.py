"""Taking a secret out of text that someone else wrote."""

import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

from handrail.text import clean_text

MARK = "[redacted]"
_RUN = 12
"""So many of a secret's characters in a row count as the secret, which catches an echo that was cut short."""
_SHORT = 8
"""A shorter secret, such as `test`, is removed only where it stands alone, and not from `latest`."""


def excerpt(text: str, limit: int, *secrets: str | None) -> str:
    """At most `limit` characters of an error, fit to be stored."""
    # The first cut only bounds the work. The one that shows comes after redaction, so it can't split a secret.
    text = text[: 4 * limit]
    for secret in secrets:
        text = redact(text, secret)
    return clean_text(text if len(text) <= limit else text[: limit - 1] + "…")


def redact(text: str, secret: str | None) -> str:
    """The text without the secret, be it plain, escaped for JSON, HTML or a URL, or in base64 or hex."""
    if not secret:
        return text
    if len(secret) < _SHORT:
        whole = "|".join(map(re.escape, sorted(_spellings(secret), key=len, reverse=True)))
        return re.sub(rf"(?:(?<![A-Za-z0-9])|(?<=%20))(?:{whole})(?![A-Za-z0-9])", MARK, text)
    hidden = bytearray(len(text))
    for form in _spellings(secret) | _inside_base64(secret.encode(errors="replace")):
        width = min(len(form), _RUN)
        runs = {form[start : start + width].lower() for start in range(len(form) - width + 1)}
        for start in range(len(text) - width + 1):
            if text[start : start + width].lower() in runs:
                hidden[start : start + width] = b"\1" * width
    return "".join(MARK if span[1] else text[span.start() : span.end()] for span in re.finditer(b"(\1+)|\0+", hidden))


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    return {
        secret,
        escaped,
        escaped.replace("/", "\\/"),
        repr(secret)[1:-1],
        html.escape(secret),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        raw.hex(),
        base64.b64encode(raw).decode(),
    }


def _inside_base64(raw: bytes) -> set[str]:
    """Within a longer value, such as `Bearer KEY`, the encoding depends on where the secret starts."""
    return {
        encode(bytes(offset) + raw).decode()[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
