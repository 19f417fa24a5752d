"""Estimates from a pattern's tokens how large it is when compiled, and finds what can make a search for it shorter."""

from dataclasses import dataclass, replace
from itertools import groupby

from handrail_server.policies.regex import syntax
from handrail_server.policies.regex.alphabet import Alphabet

_UNICODE_CLASS_STATES = 1000
"""The size of a Unicode class that is not narrowed."""
_MAX_STATES = 10**12


@dataclass(frozen=True)
class Shape:
    """The measurements of a pattern or of a part of one, with its counted repetitions written out."""

    states: int = 0
    """The number of states of its compiled automaton."""
    wildcards: int = 0
    """How many places can match different characters, or may be skipped or repeated."""
    branches: int = 0
    """How many alternatives `|` adds."""
    longest: int | None = 0
    """The most characters that a match can have. None if there is no bound."""
    is_anchored: bool = False
    """Whether a match must begin at the start of the text."""
    literal: str = ""
    """Text that every match contains."""

    def repeated(self, repetition: syntax.Repetition) -> "Shape":
        copies = max(repetition.most or repetition.least, 1)
        longest = None if repetition.most is None or self.longest is None else self.longest * copies
        return Shape((self.states + 1) * copies, max(self.wildcards, 1) * copies, self.branches * copies, longest)


def measure(tokens: list[str], alphabet: Alphabet | None, flags: str) -> Shape:
    if "x" in flags:
        return _measure_verbose(tokens, alphabet)
    groups: list[list[Shape]] = [[]]  # The parts so far of the whole pattern, then of each group that is open.
    class_states, has_top_level_branch, follows_repetition = 0, False, False
    for token, in_class in syntax.with_class_state(tokens):
        parts, repetition = groups[-1], None if in_class else syntax.repetition_of(token)
        if in_class:
            class_states += 0 if syntax.is_only_ascii(token) and token[:2] != "[^" else _states_of(token, alphabet)
        elif token == "]":
            parts.append(Shape(states=class_states + 2, wildcards=1, longest=1))
            class_states = 0
        elif repetition and parts:
            if not (follows_repetition and token == "?"):  # That `?` only makes the repetition before it lazy.
                parts[-1] = parts[-1].repeated(repetition)
        elif token[0] == "(":
            if token[-1] != ")":  # `(?i)` only sets flags, and opens no group.
                groups.append([])
        elif token == ")" and len(groups) > 1:
            groups.pop()
            groups[-1].append(_concatenated(parts))
        elif token == "|":
            parts.append(Shape(states=1, branches=1))
            has_top_level_branch = has_top_level_branch or len(groups) == 1
        else:
            parts.append(_shape_of(token, alphabet))
        follows_repetition = repetition is not None
    whole, top_level = _concatenated([part for parts in groups for part in parts]), groups[0]
    if has_top_level_branch or not top_level:
        return whole
    return replace(whole, is_anchored=top_level[0].is_anchored, literal=_longest_literal(top_level))


def _measure_verbose(tokens: list[str], alphabet: Alphabet | None) -> Shape:
    """With the flag `x`, a comment can hide any bracket. So each repetition is assumed to repeat the whole pattern."""
    states = sum(_states_of(token, alphabet) for token in tokens)
    for most, least in filter(None, map(syntax.repetition_of, tokens)):
        states = min(states * max(most or least, 1), _MAX_STATES)
    return Shape(states, wildcards=states // 10, longest=None)


def _shape_of(token: str, alphabet: Alphabet | None) -> Shape:
    """The shape of a token that matches one character at most."""
    return Shape(
        states=_states_of(token, alphabet),
        wildcards=token == "." or syntax.is_unicode_class(token) or token[:2] == "[:",
        longest=1,
        is_anchored=token in ("^", r"\A"),
        literal=syntax.literal_of(token),
    )


def _states_of(token: str, alphabet: Alphabet | None) -> int:
    if syntax.is_unicode_class(token):
        if alphabet is None:
            return _UNICODE_CLASS_STATES
        return 2 * len(alphabet.kept) + (8 if alphabet.classes == syntax.PERL_CLASSES else 25)
    if token == "." or token[:2] == "[^":
        return 20
    return 5 if syntax.is_character_code(token) else len(token[-1].encode())


def _concatenated(parts: list[Shape]) -> Shape:
    lengths = [part.longest for part in parts if part.longest is not None]
    return Shape(
        states=sum(part.states for part in parts),
        wildcards=sum(part.wildcards for part in parts),
        branches=sum(part.branches for part in parts),
        longest=sum(lengths) if len(lengths) == len(parts) else None,
    )


def _longest_literal(parts: list[Shape]) -> str:
    """The longest run of literal characters that follow each other."""
    runs = ("".join(part.literal for part in run) for _, run in groupby(parts, lambda part: bool(part.literal)))
    return max(runs, key=len)
