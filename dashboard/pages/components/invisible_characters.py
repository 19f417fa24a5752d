"""Characters that draw nothing, or that turn the text around them, written out so that a person sees them."""

import json
import re

_SUSPECT = re.compile(r"[^\t\n -~]+")
# Fillers, variation selectors and blank symbols, which Unicode files as letters, marks and signs.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """They become JSON's escapes, so JSON stays valid and keeps its meaning."""
    return _SUSPECT.sub(_escape_unseen, text)


def _escape_unseen(found: re.Match[str]) -> str:
    if _is_seen(stretch := found[0]):
        return stretch
    return "".join(character if _is_seen(character) else json.dumps(character)[1:-1] for character in stretch)


def _is_seen(text: str) -> bool:
    """Python counts no control, format character, separator or unassigned code as printable."""
    return text.isprintable() and not _BLANKS.search(text)
