"""The frames that the worker socket and the client socket have in common."""

from typing import Any

from handrail.text import read_json
from handrail.wire import frame


def read_frame(text: str | None) -> tuple[Any, Any, str, str, dict[str, Any]]:
    if text is None:
        raise ValueError("it is binary, and must be text")
    match read_json(text, allow_nan=True):
        case [str() | int() | None as join_ref, str() | int() | None as ref, str(topic), str(event), dict(payload)]:
            return join_ref, ref, topic, event, payload
    raise ValueError("it must be [join_ref, ref, topic, event, payload], with an object as the payload")


def reply_frame(join_ref: Any, ref: Any, topic: str, reason: str | None = None) -> str:
    """With a reason, it is a refusal."""
    payload = {"status": "error", "response": {"reason": reason}} if reason else {"status": "ok", "response": {}}
    return frame("phx_reply", payload, ref=ref, join_ref=join_ref, topic=topic)
