"""Text as plain words, so that both databases index and find the same ones, and no query can hold an operator."""

import re
import unicodedata
from collections.abc import Iterator

_MAX_CHARS = 20_000
"""PostgreSQL refuses a `tsvector` over 1 MB."""
_MAX_WORD_CHARS = 64
_MAX_QUERY_WORDS = 64

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Japanese, Chinese and Korean, in which no space marks the end of a word."""
_WORD = re.compile(f"([{_UNSPACED}]+)|[^\\W_{_UNSPACED}]+")
_FILLER = re.compile(
    "a|about|am|an|and|any|are|as|at|be|been|but|by|can|could|d|did|do|does|for|from|had|has|have|he|her|his|how|i|if|"
    "in|is|it|its|ll|m|me|my|of|on|or|our|re|s|she|should|so|t|that|the|their|them|there|these|they|this|to|ve|was|we|"
    "were|what|when|where|which|who|why|with|would|you|your"
)


def indexed(text: str) -> str:
    return " ".join(_words(text))


def sought(query: str) -> list[str]:
    """Without the words that any question has, unless it has no others."""
    words = list(dict.fromkeys(_words(query)))
    return ([word for word in words if not _FILLER.fullmatch(word)] or words)[:_MAX_QUERY_WORDS]


def _words(text: str) -> Iterator[str]:
    decomposed = unicodedata.normalize("NFKD", text[:_MAX_CHARS]).casefold()
    unaccented = "".join(char for char in decomposed if not unicodedata.category(char).startswith("M"))
    for match in _WORD.finditer(unicodedata.normalize("NFC", unaccented)[:_MAX_CHARS]):
        if run := match[1]:
            yield from run
            yield from (run[at : at + 2] for at in range(len(run) - 1))
        else:
            yield match[0][:_MAX_WORD_CHARS]
