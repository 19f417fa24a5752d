"""Reveals characters that are invisible or that change the direction of text.

A model could otherwise use them to hide something from the person who approves its call.
"""

import json
import re

_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]+")
# Fillers, variation selectors and blank symbols, which are invisible although Python calls them printable.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """Replaces such characters with JSON escapes, so JSON stays valid and keeps its meaning."""
    return _NOT_PLAIN_ASCII.sub(_escape_match, text)


def _escape_match(found: re.Match[str]) -> str:
    if _is_visible(text := found[0]):
        return text
    return "".join(character if _is_visible(character) else json.dumps(character)[1:-1] for character in text)


def _is_visible(text: str) -> bool:
    """`isprintable` is false for control and format characters, separators and unassigned code points."""
    return text.isprintable() and not _BLANKS.search(text)
