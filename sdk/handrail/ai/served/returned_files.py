"""Turns the binary content that a pydantic-ai tool or agent returns into Handrail's files."""

import mimetypes
from typing import Any

from pydantic_ai.messages import BinaryContent

from handrail.files import File

_MAX_DEPTH = 20


def with_files(value: Any, depth: int = 0) -> Any:
    """The value with a `File` in place of each `BinaryContent`, whether that is alone or inside lists and dicts."""
    if isinstance(value, BinaryContent):
        extension = mimetypes.guess_extension(value.media_type) or ""
        name = value.identifier if "." in value.identifier else value.identifier + extension
        return File(value.data, name, value.media_type)
    if not _holds(value, BinaryContent, depth, set()):
        return value
    if isinstance(value, dict):
        return {key: with_files(item, depth + 1) for key, item in value.items()}
    return [with_files(item, depth + 1) for item in value]


def has_file(value: Any) -> bool:
    """Whether the value is a `File`, or has one inside lists and dicts."""
    return _holds(value, File, 0, set())


def _holds(value: Any, kind: type, depth: int, seen: set[int]) -> bool:
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, kind)
    if depth >= _MAX_DEPTH or id(value) in seen:
        return False
    seen.add(id(value))
    return any(_holds(item, kind, depth + 1, seen) for item in (value.values() if isinstance(value, dict) else value))
