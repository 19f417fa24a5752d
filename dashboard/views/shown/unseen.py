"""Characters that draw nothing, or that turn the text around them, written out so that a person sees them."""

import json
import re
import unicodedata

_SUSPECT = re.compile(r"[^\t\n -~]")
_CATEGORIES = {"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp", "Zs"}
# Fillers, variation selectors and blank symbols, which Unicode files as letters, marks and signs.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)


def revealed(text: str) -> str:
    """They become JSON's escapes, so JSON stays valid and keeps its meaning."""
    return _SUSPECT.sub(_escaped_if_unseen, text)


def _escaped_if_unseen(found: re.Match[str]) -> str:
    character = found[0]
    if unicodedata.category(character) in _CATEGORIES or _BLANKS.match(character):
        return json.dumps(character)[1:-1]
    return character
