"""Taking a secret out of text that someone else wrote: an error, a successful reply, or a stream."""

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

_RUN_IN_ERRORS = 12
"""So many of a secret's characters in a row count as the secret, which catches an echo that was cut short."""
_RUN_IN_REPLIES = 16
"""Longer than the prefix that a provider's keys share, such as `sk-ant-api03-`, which an answer may well mention."""
_SHORT = 8
"""A shorter secret, such as `test`, is removed only where it stands alone, and not from `latest`."""
_SAMPLE = 6
"""The length of the pieces of a text that are looked up first. Only around a match is every position tried."""
_PLACEHOLDER = re.compile(
    r"(sk)?((no|not|your|dummy|fake)?(api)?(key)?(needed|required|used|here)?"
    r"|lmstudio|llamacpp|ollama|local(ai|host)?|empty|placeholder|anything|whatever|password|changeme)"
)


def redacted_excerpt(text: str, limit: int, *secrets: str | None) -> str:
    """At most `limit` characters of an error, fit to be stored."""
    # The first cut only bounds the work. The one that shows comes after redaction, so it can't split a secret.
    text = _Finder(filter(None, secrets), _RUN_IN_ERRORS).text(text[: 4 * limit])
    return clean_text(text if len(text) <= limit else text[: limit - 1] + "…")


def redact(text: str, secret: str | None) -> str:
    """An error without the secret, be it plain, escaped for JSON, HTML or a URL, or in base64 or hex."""
    return _Finder([secret], _RUN_IN_ERRORS).text(text) if secret else text


def is_placeholder(key: str) -> bool:
    """Whether it is what people give a server that checks no key, such as `ollama`, `not-needed` or `sk-1111…`."""
    plain = re.sub(r"[^a-z0-9]", "", key.lower())
    if len(key) < _SHORT and (len(key) < 6 or plain.isalpha() or plain.isdigit()):
        return True
    return len(set(plain.removeprefix("sk"))) <= 1 or _PLACEHOLDER.fullmatch(plain) is not None


class _Finder:
    """Finds secrets in any of their encodings, in time that is linear in the text."""

    def __init__(self, secrets: Iterable[str], run: int) -> None:
        short: set[str] = set()
        long: set[str] = set()
        for secret in secrets:
            if len(secret) < _SHORT:
                short |= _spellings(secret)
            else:
                long |= _spellings(secret) | _inside_base64(secret.encode(errors="replace"))
        whole = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
        self._alone = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=%20))(?:{whole})(?![A-Za-z0-9])") if short else None
        self._run = run
        self._forms = set(map(_folded, long))
        self._all_forms = b"\n".join(self._forms | set(map(_folded, short)))

    def text(self, text: str) -> str:
        return _marked(text, self._mask(text)) if self._all_forms else text

    def _mask(self, text: str) -> bytearray:
        """One byte for each character: 1 if it is part of a secret."""
        mask, folded, run = bytearray(len(text)), _folded(text), self._run
        spans = [match.span() for match in self._alone.finditer(text)] if self._alone else []
        for form in self._forms:
            start = folded.find(form) if len(form) < run else -1
            while start >= 0:
                spans.append((start, start + len(form)))
                start = folded.find(form, start + 1)
        step = run - _SAMPLE + 1  # Every run holds one whole sample.
        for at in range(0, len(folded) - _SAMPLE + 1, step):
            if folded[at : at + _SAMPLE] in self._samples:
                nearby = range(max(at - step + 1, 0), at + 1)
                for start in (start for start in nearby if folded[start : start + run] in self._runs):
                    mask[start : start + run] = b"\1" * run
        for start, end in spans:
            mask[start:end] = b"\1" * (end - start)
        return mask

    @cached_property
    def _samples(self) -> set[bytes]:
        return self._pieces(_SAMPLE)

    @cached_property
    def _runs(self) -> set[bytes]:
        return self._pieces(self._run)

    def _pieces(self, width: int) -> set[bytes]:
        return {form[start : start + width] for form in self._forms for start in range(len(form) - width + 1)}


class Redactor(_Finder):
    """Removes secrets from one successful reply. A placeholder is left, since the reply may use it as a word."""

    def __init__(self, *secrets: str | None) -> None:
        super().__init__((secret for secret in secrets if secret and not is_placeholder(secret)), _RUN_IN_REPLIES)
        self._shown = ""
        """The end of what the stream has given out, as it was before redaction."""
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
        """What can be shown of a stream so far. Characters that may begin a secret wait for the next piece."""
        if not self._all_forms:
            return piece
        self._held += piece
        end, doubtful = _folded(self._held[1 - self._run :]), 0
        while doubtful < len(end) and end[-doubtful - 1 :] in self._all_forms:
            doubtful += 1
        return self._release(len(self._held) - doubtful)

    def flush(self) -> str:
        """The rest of a stream that has ended."""
        return self._release(len(self._held))

    def _release(self, count: int) -> str:
        if not count:
            return ""
        mask = self._mask(self._shown + self._held)[len(self._shown) :][:count]
        text, self._held = self._held[:count], self._held[count:]
        self._shown = (self._shown + text)[-self._run :]
        marked = _marked(text, mask)
        continues_mark, self._ends_in_mark = self._ends_in_mark and mask[0], bool(mask[-1])
        return marked.removeprefix(MARK) if continues_mark else marked


def _folded(text: str) -> bytes:
    """In lower case, with exactly one byte for each character."""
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
    """Within a longer value, such as `Bearer KEY`, the encoding depends on where the secret starts."""
    return {
        encode(bytes(offset) + raw).decode()[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]
        for encode in (base64.b64encode, base64.urlsafe_b64encode)
        for offset in range(3)
    }
