"""The regular expressions of `matches`, and what they cost to compile and to run.

They run on Rust's engine, which never backtracks. It does copy a class for each counted repetition, and `\\w` stands
for some 140,000 characters, so `\\w{1,64}` takes megabytes. But a pattern can't tell one unnamed letter from another.
So its classes are narrowed to ASCII, the characters that it names, and one stand-in for each kind of other character.
In the text, those others are replaced by their stand-ins. The result is the same, at a fiftieth of the size.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import groupby

from pydantic_core import SchemaError, SchemaValidator, core_schema

CACHED_TEXTS = 16

_TOKEN = re.compile(
    r"\\[pPxuUb]\{[^{}]*\}|\\[pP].|\\x..|\\.|\[:\^?[a-z]+:\]|\[\^?\]?|\(\?[a-zA-Z-]*[:)]|\(\?P?<[^<>]*>|\{[\d\s,]+\}|.",
    re.DOTALL,
)
_LITERAL = re.compile(r"[^\\.^$|?*+(){}\[\]]|\\[-.^$|?*+(){}\[\]\\/@]")
_PERL_CLASSES = (r"\w", r"\d", r"\s")
_CATEGORIES = tuple(rf"\p{{{name}}}" for name in ("L", "Lu", "Ll", "M", "N", "P", "S", "Z"))
_STAND_INS = "\u01c2\u07c0\u1680\u02e5\u2102\u0138\u0591\u16ee\u09f4\u203f\u055a\u24b6\u200d\x85\ue000"
"""One for each way in which a character can belong to the classes above."""
_FOLD_INTO_OTHERS = "\u017f\u212a\u0345"
"""When case is ignored, these equal `s`, `k` and a Greek letter."""

_UNICODE_CLASS_STATES = 1000
_SMALL_STATES = 2000
_FEW_WILDCARDS = 8


class Regex:
    """Making one compiles nothing, so a stored policy loads quickly. Costs are in steps of about a nanosecond."""

    def __init__(self, pattern: str) -> None:
        self._tokens = tokens = _TOKEN.findall(pattern)
        self._flags = "".join(token[2:-1] for token in tokens if token[:2] == "(?" and token[-1] in ":)")
        self.alphabet = _alphabet_for(tokens, self._flags)
        """None if the pattern is compiled as it is written."""
        self._shape = _measure(tokens, self.alphabet, is_verbose="x" in self._flags)
        self._literal = "" if "i" in self._flags or any(map(_is_code, tokens)) else self._shape.literal
        self._has_boundary = any(token[:2] in (r"\b", r"\B", r"\<", r"\>") for token in tokens)

    @cached_property
    def states(self) -> int:
        """An estimate of its compiled size, in which a state takes about 50 bytes."""
        classes = sum(map(_is_unicode_class, self._tokens))
        return 100 + self._shape.states + classes * (1000 if "i" in self._flags else 100)

    @property
    def compile_steps(self) -> int:
        return 500 * self.states

    @cached_property
    def reach(self) -> int | None:
        """How many characters at the start of a text decide the result, if not all."""
        shape = self._shape
        return shape.longest + 2 if self._is_anchored and shape.longest is not None else None

    def may_match(self, text: str) -> bool:
        """False if the text lacks what the pattern spells out. Most texts do, and then nothing is compiled."""
        return text.find(self._literal, 0, self.reach) >= 0

    def scan_steps(self, text: str) -> int:
        """The cost of `may_match`."""
        return min(len(text), self.reach or len(text)) if self._literal else 0

    def search_steps(self, text: str) -> int:
        """With few wildcards the engine builds a small automaton. With many, it may follow every state at once."""
        length, shape = min(len(text), self.reach or len(text)), self._shape
        is_quick = shape.wildcards <= _FEW_WILDCARDS and (text.isascii() or not self._has_boundary)
        per_character = 2 if is_quick else 30 + 10 * self._states_at_once
        return length * (per_character if text.isascii() else 3 * per_character)

    @cached_property
    def _states_at_once(self) -> int:
        """An anchored pattern with one repetition and no alternative is at only one copy of that at a time."""
        shape, repetitions = self._shape, sum(_counts(token) is not None for token in self._tokens)
        is_linear = self._is_anchored and repetitions <= 1 and not shape.branches
        return min(shape.wildcards, len(self._tokens)) if is_linear else shape.wildcards + shape.branches

    @property
    def _is_anchored(self) -> bool:
        return self._shape.is_anchored and not set(self._flags) & set("mx")

    def check(self) -> None:
        """Raises ValueError if the pattern is not valid."""
        self._compiled()

    def search(self, text: str) -> bool:
        text = text[: self.reach]
        return self._compiled().isinstance_python(
            _in_alphabet(text, self.alphabet) if self.alphabet and not text.isascii() else text
        )

    def _compiled(self) -> SchemaValidator:
        return (_compile_small if self._shape.states <= _SMALL_STATES else _compile_large)(self._source)

    @cached_property
    def _source(self) -> str:
        if self.alphabet is None:
            return "".join(self._tokens)
        letters = rf"\x00-\x7f{self.alphabet.kept}{''.join(self.alphabet.stand_ins.values())}"
        return "".join(f"[{token}&&[{letters}]]" if _is_unicode_class(token) else token for token in self._tokens)


def _compile(pattern: str) -> SchemaValidator:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        raise ValueError(f"the value is no valid regular expression ({str(error).splitlines()[-1].strip()})") from None


_compile_small = lru_cache(maxsize=2048)(_compile)
_compile_large = lru_cache(maxsize=64)(_compile)


@dataclass(frozen=True)
class _Alphabet:
    classes: tuple[str, ...]
    """Those by which the pattern can tell characters apart."""
    kept: str
    """The characters outside ASCII that stand for themselves."""

    @property
    def stand_ins(self) -> dict[tuple[bool, ...], str]:
        return _stand_ins(self.classes)


def _is_unicode_class(token: str) -> bool:
    return token[:2].lower() in (*_PERL_CLASSES, r"\p")


def _is_code(token: str) -> bool:
    """Whether it names a character by its number, and that may be outside ASCII."""
    return token[:2] in (r"\u", r"\U", r"\x") and not re.fullmatch(r"\\x[0-7].", token)


def _is_plain(token: str) -> bool:
    return token.isascii() and not _is_unicode_class(token) and not _is_code(token)


def _alphabet_for(tokens: list[str], flags: str) -> _Alphabet | None:
    """None if the pattern has no large class, or can tell characters apart in more ways than stand-ins keep."""
    categories = {rf"\p{{{token[2:].strip('{}')}}}" for token in tokens if token[:2].lower() == r"\p"}
    named = {token[-1] for token in tokens if not token.isascii()}
    has_range = any(
        in_class and token == "-" and tokens[at - 1][0] != "[" and not _is_plain(tokens[at + 1])
        for at, (token, in_class) in enumerate(_with_class_state(tokens[:-1]))
    )
    if not any(map(_is_unicode_class, tokens)) or has_range or any(map(_is_code, tokens)) or set(flags) & set("ux"):
        return None
    if not categories <= set(_CATEGORIES) or ("i" in flags and categories & {r"\p{Lu}", r"\p{Ll}", r"\p{M}"}):
        return None
    if "i" in flags:
        named = {
            *_FOLD_INTO_OTHERS,
            *named,
            *(other for each in named for other in _by_fold().get(each.casefold(), "")),
        }
    if not named.isdisjoint(_STAND_INS):
        return None
    return _Alphabet(_PERL_CLASSES + (_CATEGORIES if categories else ()), "".join(sorted(named)))


@cache
def _by_fold() -> dict[str, str]:
    """The characters that differ only in case, by their folded form."""
    cased: dict[str, str] = defaultdict(str)
    for character in map(chr, range(0x80, 0x1F000)):
        if character.swapcase() != character or character.casefold() != character:
            cased[character.casefold()] += character
    return dict(cased)


@cache
def _stand_ins(classes: tuple[str, ...]) -> dict[tuple[bool, ...], str]:
    return {_memberships(character, classes): character for character in reversed(_STAND_INS)}


@cache
def _testers(classes: tuple[str, ...]) -> list[SchemaValidator]:
    return [_compile(each) for each in classes]


def _memberships(character: str, classes: tuple[str, ...]) -> tuple[bool, ...]:
    """By the engine's own Unicode tables, which differ from Python's."""
    return tuple(tester.isinstance_python(character) for tester in _testers(classes))


@lru_cache(maxsize=CACHED_TEXTS)
def _in_alphabet(text: str, alphabet: _Alphabet) -> str:
    stand_ins, kept = alphabet.stand_ins, set(alphabet.kept)
    return text.translate(
        {
            ord(each): each if each.isascii() or each in kept else stand_ins[_memberships(each, alphabet.classes)]
            for each in set(text)
        }
    )


def replacement_steps(text: str) -> int:
    """The cost of putting stand-ins into a text."""
    return 0 if text.isascii() else 80 * len(text) + 4000 * len(set(text))


@dataclass
class _Shape:
    """A part of a pattern, with its counted repetitions written out."""

    states: int = 0
    wildcards: int = 0
    """Places that match more than one character, and places that may be skipped or repeated."""
    branches: int = 0
    longest: int | None = 0
    """No match has more characters. None if there is no such bound."""
    is_anchored: bool = False
    literal: str = ""
    """Text that every match contains."""

    def repeated(self, times: int | None, least: int = 1) -> "_Shape":
        copies = max(times or least, 1)
        longest = None if times is None or self.longest is None else self.longest * copies
        return _Shape((self.states + 1) * copies, max(self.wildcards, 1) * copies, self.branches * copies, longest)


def _joined(parts: list[_Shape]) -> _Shape:
    lengths = [part.longest for part in parts if part.longest is not None]
    return _Shape(
        sum(part.states for part in parts),
        sum(part.wildcards for part in parts),
        sum(part.branches for part in parts),
        sum(lengths) if len(lengths) == len(parts) else None,
    )


def _with_class_state(tokens: list[str]) -> Iterator[tuple[str, bool]]:
    """Each token, and whether a bracketed class is open after it."""
    depth = 0
    for token in tokens:
        if token[0] == "[" and token[:2] != "[:":
            depth += 1
        elif token == "]" and depth:
            depth -= 1
        yield token, depth > 0


def _states_of(token: str, alphabet: _Alphabet | None) -> int:
    if not _is_unicode_class(token):
        return 20 if token == "." or token[:2] == "[^" else 5 if _is_code(token) else len(token[-1].encode())
    if alphabet is None:
        return _UNICODE_CLASS_STATES
    return 2 * len(alphabet.kept) + (8 if alphabet.classes == _PERL_CLASSES else 25)


def _counts(token: str) -> tuple[int | None, int] | None:
    """The most and the least times of a repetition. None if the token is something else."""
    if token in ("*", "+", "?"):
        return (1 if token == "?" else None), 1
    if token[0] != "{" or not (numbers := [int(each[:10]) for each in re.findall(r"[1-9]\d*|0(?!\d)", token)]):
        return None
    return (None if token[:-1].rstrip().endswith(",") else numbers[-1]), numbers[0]


def _measure(tokens: list[str], alphabet: _Alphabet | None, *, is_verbose: bool) -> _Shape:
    if is_verbose:  # A comment may hide any bracket, so every count is taken to repeat everything.
        states = sum(_states_of(token, alphabet) for token in tokens)
        for most, least in filter(None, map(_counts, tokens)):
            states = min(states * max(most or least, 1), 10**12)
        return _Shape(states, states // 10, longest=None)
    groups: list[list[_Shape]] = [[]]
    class_states, alternates, was_repeat = 0, False, False
    for token, in_class in _with_class_state(tokens):
        parts, counts = groups[-1], None if in_class else _counts(token)
        if in_class:
            class_states += 0 if _is_plain(token) and token[:2] != "[^" else _states_of(token, alphabet)
        elif token == "]":
            parts.append(_Shape(class_states + 2, 1, longest=1))
            class_states = 0
        elif counts and parts:
            if not (was_repeat and token == "?"):  # That one only makes the repetition lazy.
                parts[-1] = parts[-1].repeated(*counts)
        elif token[0] == "(":
            groups += [] if token[-1] == ")" else [[]]
        elif token == ")" and len(groups) > 1:
            groups[-2].append(_joined(groups.pop()))
        elif token == "|":
            parts.append(_Shape(1, branches=1))
            alternates = alternates or len(groups) == 1
        else:
            is_wild = token == "." or _is_unicode_class(token) or token[:2] == "[:"
            literal = token[-1] if _LITERAL.fullmatch(token) else ""
            parts.append(_Shape(_states_of(token, alphabet), is_wild, 0, 1, token in ("^", r"\A"), literal))
        was_repeat = counts is not None
    whole = _joined([part for parts in groups for part in parts])
    whole.is_anchored = bool(groups[0]) and groups[0][0].is_anchored and not alternates
    runs = ("".join(part.literal for part in run) for _, run in groupby(groups[0], lambda part: bool(part.literal)))
    whole.literal = "" if alternates else max(runs, key=len, default="")
    return whole
