"""A pattern with narrowed Unicode classes matches exactly what the written pattern matches."""

import random
import re
import sys

import pytest
from pydantic_core import SchemaError, SchemaValidator, core_schema

from handrail_server.policies.regex.matcher import Regex

ATOMS = re.split(
    r"\s",
    r"""\w \W \d \D \s \S \b \B . ^ $ a k s ä ß Σ @ \. \pL \PL \p{Lu} \p{N} \p{M} \p{Greek} [\w.+-] [^\w] [-\d]
[^\sä] [\w&&[^a]] [ж-я\d] [[:^alpha:]] []\w] \x41 \u00e4 \xe4 (\w|@) (?i:ä\w) (?:a|\d\d) (?P<n>\W) (?-u:\w) |""",
)
REPEATS = ["", "", "", "", "?", "*", "+", "{2}", "{0,2}", "{1,}", "+?", "{0}"]
CHARACTERS = "aAkKs1 @._-]\näÄßẞ\u03c3ςΣяЖ中٣½Ⅷ€¿\u212a\u017f\u0345\u0301\u093e\u00a0\u200d\u01c2\u07c0😀"


def as_written(pattern):
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def test_random_patterns_decide_as_they_were_written():
    die, found = random.Random(1), []
    for _ in range(600):
        parts = [die.choice(ATOMS) + die.choice(REPEATS) for _ in range(die.randint(1, 3))]
        pattern = die.choice(["", "", "(?i)", "(?m)", "(?x)"]) + die.choice(["", "^"]) + "".join(parts)
        regex = Regex(pattern)
        try:
            expected = as_written(pattern)
        except SchemaError:
            with pytest.raises(ValueError, match="no valid regular expression"):
                regex.check()
            continue
        for text in ("".join(die.choices(CHARACTERS, k=die.randint(0, 7))) for _ in range(40)):
            found.append(regex.may_match(text) and regex.search(text))
            assert found[-1] == expected(text), (pattern, text)
    assert 0.2 < sum(found) / len(found) < 0.8


@pytest.mark.parametrize("kind", [r"\w", r"\p{L}"])
def test_every_kind_of_character_has_a_stand_in(kind):
    codes = [*range(0x80, 0xD800), *range(0xE000, 0x20000, 3), *range(0x20000, sys.maxunicode, 997)]
    belongs = as_written(kind)
    inside, outside = ("".join(chr(code) for code in codes if belongs(chr(code)) is each) for each in (True, False))
    assert Regex(f"^{kind}+$").search(inside)
    assert not Regex(kind).search(outside)


def test_a_counted_class_is_small_and_an_anchor_bounds_the_search():
    regex = Regex(r"^[\w.+-]{1,64}@blocked7\.example$")
    assert regex.states < 1000
    assert regex.search_steps("a" * 4_000_000) == regex.search_steps("a" * 100)
    found = [regex.search(f"{name}@blocked7.example") for name in ("jörg.中", "é" * 64, "é" * 65, "a€", "")]
    assert found == [True, True, False, False, False]
