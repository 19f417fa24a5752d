"""Parsing and answering Phoenix frames, the format of both the worker socket and the client socket."""

import contextlib
from typing import Any

import msgspec
from django.conf import settings

from handrail.text import read_json
from handrail.wire import Value, frame
from handrail_server.tenants.base.errors import TooLarge


class _AboutTask(Value, frozen=True):
    task_id: str


_read_envelope = msgspec.json.Decoder(tuple[str | int | None, str | int | None, str, str, _AboutTask]).decode
_read_frame = msgspec.json.Decoder(tuple[str | int | None, str | int | None, str, str, dict[str, Any]]).decode


def read_frame(text: str | None) -> tuple[Any, Any, str, str, dict[str, Any]]:
    """Returns `(join_ref, ref, topic, event, payload)`. Raises `ValueError` with the cause if it is malformed."""
    if text is None:
        raise ValueError("it is binary, and must be text")
    if "\\u0000" not in text:
        try:
            return _read_frame(text)
        except (ValueError, RecursionError):
            pass  # The slower reader below either repairs the text or gives a clear error.
    match read_json(text, allow_nan=True):
        case [str() | int() | None as join_ref, str() | int() | None as ref, str(topic), str(event), dict(payload)]:
            return join_ref, ref, topic, event, payload
    raise ValueError("it must be [join_ref, ref, topic, event, payload], with an object as the payload")


def read_worker_frame(text: str | None) -> tuple[Any, Any, str, str, dict[str, Any]]:
    """Like `read_frame`, within the limit on a frame's items.

    A result that is over the limit becomes an error result, because otherwise its call would never be answered.
    """
    try:
        settings.LIMITS.require_few_items("frame", text or "")
    except TooLarge as cause:
        with contextlib.suppress(ValueError, RecursionError):
            join_ref, ref, topic, event, about = _read_envelope(text or "")
            error = {
                "status": "error",
                "error": f"It ran, but its result is unusable. {cause}",
                "may_have_run": True,
            }
            if event == "tool_result":
                return join_ref, ref, topic, event, {"task_id": about.task_id, **error, "error_type": "refused"}
        raise ValueError(cause.message) from None
    return read_frame(text)


def reply_frame(join_ref: Any, ref: Any, topic: str, reason: str | None = None) -> str:
    """Returns the reply to a frame: an error if `reason` is given, and otherwise `ok`."""
    payload = {"status": "error", "response": {"reason": reason}} if reason else {"status": "ok", "response": {}}
    return frame("phx_reply", payload, ref=ref, join_ref=join_ref, topic=topic)
