r"""Shrinks the Unicode classes of a pattern, without changing what the pattern matches.

The regex engine copies a class for each counted repetition, and `\w` has some 140,000 characters. So `\w{1,64}` takes
megabytes. But a pattern can't tell two letters apart unless it names one of them: to `\w+ä`, `é` and `ж` are equal.

So the pattern gets a small alphabet: ASCII, the characters that it names, and one stand-in for each kind of other
character. Its classes are narrowed to that alphabet, and in the text every other character is replaced by its stand-in.
The result is the same, and the compiled pattern has about a fiftieth of the size.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache

from pydantic_core import SchemaValidator

from handrail_server.policies.regex import syntax

CACHED_TEXTS = 16
"""How many translated texts are kept, so that the conditions on one argument share its translation."""

_CATEGORIES = tuple(rf"\p{{{name}}}" for name in ("L", "Lu", "Ll", "M", "N", "P", "S", "Z"))
"""The Unicode categories that a pattern may use and still be narrowed."""
_CATEGORIES_CHANGED_BY_CASE = {r"\p{Lu}", r"\p{Ll}", r"\p{M}"}
_STAND_INS = "\u01c2\u07c0\u1680\u02e5\u2102\u0138\u0591\u16ee\u09f4\u203f\u055a\u24b6\u200d\x85\ue000"
"""One character for each combination of those categories and the Perl classes that a character can belong to."""
_FOLD_INTO_OTHERS = "\u017f\u212a\u0345"
"""When case is ignored, these equal `s`, `k` and a Greek letter. So they must not be replaced."""

_Membership = tuple[bool, ...]
"""For each class of an alphabet, whether a character belongs to it."""


@dataclass(frozen=True)
class Alphabet:
    classes: tuple[str, ...]
    """The classes by which the pattern can tell characters apart."""
    kept: str
    """The characters outside ASCII that stand for themselves."""

    def narrow(self, tokens: list[str]) -> str:
        """The pattern, with each Unicode class intersected with this alphabet."""
        letters = rf"\x00-\x7f{self.kept}{''.join(_stand_ins(self.classes).values())}"
        return "".join(f"[{token}&&[{letters}]]" if syntax.is_unicode_class(token) else token for token in tokens)

    def translate(self, text: str) -> str:
        """The text, with each character outside this alphabet replaced by its stand-in."""
        return text if text.isascii() else _translate(text, self)


def alphabet_for(tokens: list[str], flags: str) -> Alphabet | None:
    """None if the pattern has no large class, or can tell characters apart in more ways than the stand-ins can."""
    if not any(map(syntax.is_unicode_class, tokens)):
        return None
    if any(map(syntax.is_character_code, tokens)) or _has_range_beyond_ascii(tokens) or set(flags) & set("ux"):
        return None
    categories = {rf"\p{{{token[2:].strip('{}')}}}" for token in tokens if token[:2].lower() == r"\p"}
    if not categories <= set(_CATEGORIES) or ("i" in flags and categories & _CATEGORIES_CHANGED_BY_CASE):
        return None
    kept = {token[-1] for token in tokens if not token.isascii()}
    if "i" in flags:
        other_cases = {other for each in kept for other in _by_casefold().get(each.casefold(), "")}
        kept |= other_cases | set(_FOLD_INTO_OTHERS)
    if not kept.isdisjoint(_STAND_INS):
        return None
    return Alphabet(syntax.PERL_CLASSES + (_CATEGORIES if categories else ()), "".join(sorted(kept)))


def translation_steps(text: str) -> int:
    """The cost of `Alphabet.translate`."""
    return 0 if text.isascii() else 80 * len(text) + 4000 * len(set(text))


def _has_range_beyond_ascii(tokens: list[str]) -> bool:
    """Whether a bracketed class has a range such as `ж-я`, which covers characters that the pattern doesn't name."""
    return any(
        in_class and token == "-" and tokens[at - 1][0] != "[" and not syntax.is_only_ascii(tokens[at + 1])
        for at, (token, in_class) in enumerate(syntax.with_class_state(tokens[:-1]))
    )


@lru_cache(maxsize=CACHED_TEXTS)
def _translate(text: str, alphabet: Alphabet) -> str:
    stand_ins, kept = _stand_ins(alphabet.classes), set(alphabet.kept)
    table = {
        ord(each): each if each.isascii() or each in kept else stand_ins[_membership(each, alphabet.classes)]
        for each in set(text)
    }
    return text.translate(table)


@cache
def _stand_ins(classes: tuple[str, ...]) -> dict[_Membership, str]:
    return {_membership(character, classes): character for character in reversed(_STAND_INS)}


def _membership(character: str, classes: tuple[str, ...]) -> _Membership:
    """Asks the regex engine itself, because its Unicode tables differ from Python's."""
    return tuple(compiled.isinstance_python(character) for compiled in _compiled_classes(classes))


@cache
def _compiled_classes(classes: tuple[str, ...]) -> list[SchemaValidator]:
    return [syntax.compile_pattern(each) for each in classes]


@cache
def _by_casefold() -> dict[str, str]:
    """The characters outside ASCII that differ only in case, by their folded form."""
    cased: dict[str, str] = defaultdict(str)
    for character in map(chr, range(0x80, 0x1F000)):
        if character.swapcase() != character or character.casefold() != character:
            cased[character.casefold()] += character
    return dict(cased)
