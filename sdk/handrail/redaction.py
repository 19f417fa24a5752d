"""Removes secrets from text that another party wrote: an error, a successful reply, or a stream."""

import base64
import html
import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from handrail.text import clean_text

MARK = "[redacted]"

_MATCH_CHARS_IN_ERRORS = 12
"""This many consecutive characters of a secret count as the secret, so a truncated copy is found too."""
_MATCH_CHARS_IN_REPLIES = 16
"""Longer than the prefix that a provider's keys share, such as `sk-ant-api03-`, which an answer may mention."""
_SHORT_SECRET_CHARS = 8
"""A shorter secret, such as `test`, is removed only as a whole word, and so not from `latest`."""
_SAMPLE_CHARS = 6
"""For speed, samples of this length are looked up first. Every position is tried only near a matching sample."""
_PLACEHOLDER = re.compile(
    r"(sk)?((no|not|your|dummy|fake)?(api)?(key)?(needed|required|used|here)?"
    r"|lmstudio|llamacpp|ollama|local(ai|host)?|empty|placeholder|anything|whatever|password|changeme)"
)


def redacted_excerpt(text: str, limit: int, *secrets: str | None) -> str:
    """At most `limit` characters of an error's text, without the secrets and safe to store."""
    # The first cut only limits the work. The visible cut comes after redaction, so it can't split a secret.
    text = _SecretFinder(filter(None, secrets), _MATCH_CHARS_IN_ERRORS).text(text[: 4 * limit])
    return clean_text(text if len(text) <= limit else text[: limit - 1] + "…")


def redact(text: str, secret: str | None) -> str:
    """Removes the secret from an error's text: plain, escaped for JSON, HTML or a URL, or in base64 or hex."""
    return _SecretFinder([secret], _MATCH_CHARS_IN_ERRORS).text(text) if secret else text


def _is_placeholder(key: str) -> bool:
    """Whether the key is a dummy for a server that checks none, such as `ollama`, `not-needed` or `sk-1111…`."""
    plain = re.sub(r"[^a-z0-9]", "", key.lower())
    if len(key) < _SHORT_SECRET_CHARS and (len(key) < 6 or plain.isalpha() or plain.isdigit()):
        return True
    return len(set(plain.removeprefix("sk"))) <= 1 or _PLACEHOLDER.fullmatch(plain) is not None


class _SecretFinder:
    """Finds secrets in any of their encodings, in time that is linear in the length of the text."""

    def __init__(self, secrets: Iterable[str], match_chars: int) -> None:
        short: set[str] = set()
        long: set[str] = set()
        for secret in secrets:
            if len(secret) < _SHORT_SECRET_CHARS:
                short |= _spellings(secret)
            else:
                long |= _spellings(secret) | _inside_base64(secret.encode(errors="replace"))
        whole = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
        self._short_secrets = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=%20))(?:{whole})(?![A-Za-z0-9])") if short else None
        self._match_chars = match_chars
        self._forms = set(map(_folded, long))
        self._all_forms = b"\n".join(self._forms | set(map(_folded, short)))

    def text(self, text: str) -> str:
        """The text with each secret replaced by `MARK`."""
        return _marked(text, self._mask(text)) if self._all_forms else text

    def _mask(self, text: str) -> bytearray:
        """One byte for each character: 1 if it is part of a secret."""
        mask, folded, match_chars = bytearray(len(text)), _folded(text), self._match_chars
        spans = [match.span() for match in self._short_secrets.finditer(text)] if self._short_secrets else []
        for form in self._forms:
            start = folded.find(form) if len(form) < match_chars else -1
            while start >= 0:
                spans.append((start, start + len(form)))
                start = folded.find(form, start + 1)
        step = match_chars - _SAMPLE_CHARS + 1  # With this step, every match contains one whole sample.
        for at in range(0, len(folded) - _SAMPLE_CHARS + 1, step):
            if folded[at : at + _SAMPLE_CHARS] in self._samples:
                nearby = range(max(at - step + 1, 0), at + 1)
                for start in (start for start in nearby if folded[start : start + match_chars] in self._matches):
                    mask[start : start + match_chars] = b"\1" * match_chars
        for start, end in spans:
            mask[start:end] = b"\1" * (end - start)
        return mask

    @cached_property
    def _samples(self) -> set[bytes]:
        return self._substrings(_SAMPLE_CHARS)

    @cached_property
    def _matches(self) -> set[bytes]:
        return self._substrings(self._match_chars)

    def _substrings(self, width: int) -> set[bytes]:
        return {form[start : start + width] for form in self._forms for start in range(len(form) - width + 1)}


class Redactor(_SecretFinder):
    """Removes secrets from one successful reply. Placeholder keys are ignored, since they may be ordinary words."""

    def __init__(self, *secrets: str | None) -> None:
        real_secrets = (secret for secret in secrets if secret and not _is_placeholder(secret))
        super().__init__(real_secrets, _MATCH_CHARS_IN_REPLIES)
        self._shown = ""
        """The last characters that the stream has released, as they were before redaction."""
        self._held = ""
        self._ends_in_mark = False

    def value(self, value: Any) -> Any:
        """A JSON value, with every string and key redacted."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value

    def feed(self, piece: str) -> str:
        """Takes the next piece of a stream, and returns the text that is safe to show.

        Characters that may be the start of a secret are held back until the next piece.
        """
        if not self._all_forms:
            return piece
        self._held += piece
        end, held_back = _folded(self._held[1 - self._match_chars :]), 0
        while held_back < len(end) and end[-held_back - 1 :] in self._all_forms:
            held_back += 1
        return self._release(len(self._held) - held_back)

    def flush(self) -> str:
        """Returns the text that was held back. Call it when the stream has ended."""
        return self._release(len(self._held))

    def _release(self, count: int) -> str:
        if not count:
            return ""
        mask = self._mask(self._shown + self._held)[len(self._shown) :][:count]
        text, self._held = self._held[:count], self._held[count:]
        self._shown = (self._shown + text)[-self._match_chars :]
        marked = _marked(text, mask)
        continues_mark, self._ends_in_mark = self._ends_in_mark and mask[0], bool(mask[-1])
        return marked.removeprefix(MARK) if continues_mark else marked


def _folded(text: str) -> bytes:
    """The text in lower case, with exactly one byte for each character."""
    return text.encode("ascii", "replace").lower()


def _marked(text: str, mask: bytearray) -> str:
    return "".join(MARK if span[1] else text[span.start() : span.end()] for span in re.finditer(b"(\1+)|\0+", mask))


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
    """The base64 forms of a secret inside a longer value, such as `Bearer KEY`. They depend on where it starts."""
    return {
        encode(bytes(offset) + raw).decode()[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
