"""Splits a pattern into tokens, says what kind each token is, and compiles patterns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import SchemaError, SchemaValidator, core_schema

PERL_CLASSES = (r"\w", r"\d", r"\s")

_TOKEN = re.compile(
    r"""
      \\[pPxuUb]\{[^{}]*\}    # An escape with braces: \p{Lu}, \x{e4}, \b{start}
    | \\[pP].                 # A Unicode category of one letter: \pL
    | \\x..                   # A character code of two digits: \xe4
    | \\.                     # Any other escape
    | \[:\^?[a-z]+:\]         # An ASCII class: [:alpha:]
    | \[\^?\]?                # The start of a bracketed class, in which a leading ] is a literal
    | \(\?[a-zA-Z-]*[:)]      # Flags: (?i) or (?i:
    | \(\?P?<[^<>]*>          # The start of a named group
    | \{[\d\s,]+\}            # A counted repetition: {1,64}
    | .                       # Any other character
    """,
    re.DOTALL | re.VERBOSE,
)
_LITERAL = re.compile(r"[^\\.^$|?*+(){}\[\]]|\\[-.^$|?*+(){}\[\]\\/@]")


class Repetition(NamedTuple):
    most: int | None
    """None if there is no upper bound."""
    least: int


def tokenize(pattern: str) -> list[str]:
    """Joined again, the tokens are the pattern. An invalid pattern has tokens too."""
    return _TOKEN.findall(pattern)


def compile_pattern(pattern: str) -> SchemaValidator:
    """The result's `isinstance_python(text)` says whether the pattern matches somewhere in the text."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        raise ValueError(f"the value is no valid regular expression ({str(error).splitlines()[-1].strip()})") from None


def flags_in(tokens: list[str]) -> str:
    """The letters of all flags that any part of the pattern turns on or off."""
    return "".join(token[2:-1] for token in tokens if token[:2] == "(?" and token[-1] in ":)")


def with_class_state(tokens: list[str]) -> Iterator[tuple[str, bool]]:
    """Each token, and whether a bracketed class is open after it."""
    depth = 0
    for token in tokens:
        if token[0] == "[" and token[:2] != "[:":
            depth += 1
        elif token == "]" and depth:
            depth -= 1
        yield token, depth > 0


def is_unicode_class(token: str) -> bool:
    r"""Whether the token is `\w`, `\d`, `\s` or `\p…`, or the negation of one."""
    return token[:2].lower() in (*PERL_CLASSES, r"\p")


def is_character_code(token: str) -> bool:
    """Whether the token names a character by its number, and that character may be outside ASCII."""
    return token[:2] in (r"\u", r"\U", r"\x") and not re.fullmatch(r"\\x[0-7].", token)


def is_only_ascii(token: str) -> bool:
    """Whether the token neither is nor names a character outside ASCII."""
    return token.isascii() and not is_unicode_class(token) and not is_character_code(token)


def is_word_boundary(token: str) -> bool:
    return token[:2] in (r"\b", r"\B", r"\<", r"\>")


def literal_of(token: str) -> str:
    """The one character that the token matches. Empty if the token is not a literal."""
    return token[-1] if _LITERAL.fullmatch(token) else ""


def repetition_of(token: str) -> Repetition | None:
    """None if the token is not a repetition. `*` and `?` count as at least once, because they compile to one copy."""
    if token in ("*", "+", "?"):
        return Repetition(1 if token == "?" else None, 1)
    if token[0] != "{" or not (numbers := [int(each[:10]) for each in re.findall(r"[1-9]\d*|0(?!\d)", token)]):
        return None
    return Repetition(None if token[:-1].rstrip().endswith(",") else numbers[-1], numbers[0])
