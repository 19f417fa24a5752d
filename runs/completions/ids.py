"""The ids that a caller is given, and the digests by which its requests are recognised."""

import hashlib
import re
import secrets
from typing import Any, NamedTuple

import msgspec

from handrail_server.tenants.roles import Actor

_CALL_ID = re.compile(r"call_([0-9a-f]{24})(c\d{8})", re.ASCII)
_encode = msgspec.json.Encoder(order="sorted").encode


class CallId(NamedTuple):
    """Written out, it has 38 characters. OpenAI accepts 40, so the caller can take its history there too."""

    reply_id: str
    in_run: str
    """The id that the run's events have for the call."""

    @classmethod
    def parse(cls, text: str) -> "CallId | None":
        return cls(match[1], match[2]) if (match := _CALL_ID.fullmatch(text)) else None

    def __str__(self) -> str:
        return f"call_{self.reply_id}{self.in_run}"


def new_reply_id() -> str:
    return secrets.token_hex(12)


def digest(key: str, *values: Any) -> str:
    """The order of an object's keys makes no difference."""
    return hashlib.blake2b(_encode(values), key=key.encode()[:64], digest_size=16).hexdigest()


def scope_of(actor: Actor, user: str | None) -> str:
    return digest(actor.tenant.digest_key, "completions", actor.tenant.id, actor.key_id, user)


def question_digest(scope: str, question: str) -> str:
    return digest(scope, question.strip())


def text_digest(question_digest: str, answer: str) -> str:
    return digest(question_digest, answer.strip())
