"""`Regex`: searches a text for a pattern, and says beforehand what that costs.

Costs are counted in steps of about a nanosecond. See `policies.evaluation_cost`.
"""

from functools import cached_property, lru_cache

from pydantic_core import SchemaValidator

from handrail_server.policies.regex import syntax
from handrail_server.policies.regex.alphabet import alphabet_for
from handrail_server.policies.regex.size import measure

_FEW_WILDCARDS = 8
_SMALL_STATES = 2000

# Many small compiled patterns are kept but few large ones, which bounds the memory that they take.
_compile_small = lru_cache(maxsize=2048)(syntax.compile_pattern)
_compile_large = lru_cache(maxsize=64)(syntax.compile_pattern)


class Regex:
    """Creating one compiles nothing, so a stored policy loads quickly."""

    def __init__(self, pattern: str) -> None:
        self._tokens = syntax.tokenize(pattern)
        self._flags = syntax.flags_in(self._tokens)
        self.alphabet = alphabet_for(self._tokens, self._flags)
        """None if the pattern is compiled as it is written."""
        self._shape = measure(self._tokens, self.alphabet, self._flags)
        is_literal_exact = "i" not in self._flags and not any(map(syntax.is_character_code, self._tokens))
        self._literal = self._shape.literal if is_literal_exact else ""
        self._has_word_boundary = any(map(syntax.is_word_boundary, self._tokens))

    # Searching

    def check(self) -> None:
        """Raises ValueError if the pattern is not valid."""
        self._compiled()

    def may_match(self, text: str) -> bool:
        """False if the text lacks a literal that every match contains.

        Most texts lack it, and for those the pattern is never compiled.
        """
        return text.find(self._literal, 0, self.reach) >= 0

    def search(self, text: str) -> bool:
        text = text[: self.reach]
        return self._compiled().isinstance_python(self.alphabet.translate(text) if self.alphabet else text)

    @cached_property
    def reach(self) -> int | None:
        """How many characters at the start of a text decide the result. None if all of them can."""
        longest = self._shape.longest
        return longest + 2 if self._is_anchored and longest is not None else None

    @property
    def _is_anchored(self) -> bool:
        return self._shape.is_anchored and not set(self._flags) & set("mx")

    def _compiled(self) -> SchemaValidator:
        return (_compile_small if self._shape.states <= _SMALL_STATES else _compile_large)(self._source)

    @cached_property
    def _source(self) -> str:
        return self.alphabet.narrow(self._tokens) if self.alphabet else "".join(self._tokens)

    # Costs

    @cached_property
    def states(self) -> int:
        """An estimate of the compiled size. A state takes about 50 bytes."""
        classes = sum(map(syntax.is_unicode_class, self._tokens))
        return 100 + self._shape.states + classes * (1000 if "i" in self._flags else 100)

    @property
    def compile_steps(self) -> int:
        return 500 * self.states

    def scan_steps(self, text: str) -> int:
        """The cost of `may_match`."""
        return self._length_read(text) if self._literal else 0

    def search_steps(self, text: str) -> int:
        """The cost of `search` in the regex engine.

        With few wildcards the engine builds a small, fast automaton. With many, it may follow all states at once.
        """
        is_quick = self._shape.wildcards <= _FEW_WILDCARDS and (text.isascii() or not self._has_word_boundary)
        per_character = 2 if is_quick else 30 + 10 * self._states_at_once
        return self._length_read(text) * (per_character if text.isascii() else 3 * per_character)

    def _length_read(self, text: str) -> int:
        return min(len(text), self.reach or len(text))

    @cached_property
    def _states_at_once(self) -> int:
        """How many states a search may have to follow for one character.

        An anchored pattern with one repetition and no alternative is only ever in one copy of that repetition.
        """
        shape, repetitions = self._shape, sum(syntax.repetition_of(token) is not None for token in self._tokens)
        is_linear = self._is_anchored and repetitions <= 1 and not shape.branches
        return min(shape.wildcards, len(self._tokens)) if is_linear else shape.wildcards + shape.branches
