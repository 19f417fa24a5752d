"""YAML guesses a type from a word's looks. In an agent file the setting decides: `1.10` is a name, `no` a switch."""

import re
from typing import Any, NamedTuple

from handrail_server.agents.files.schema import types_at
from handrail_server.agents.yaml_text import InvalidYaml, KeyPath, SourceLocation, parse_number, read_yaml_with_sources
from handrail_server.policies.conditions import ORDERINGS, is_exact_as_float

_YES_AND_NO = {"yes": True, "on": True, "no": False, "off": False}
_QUANTITY = re.compile(r"-?(0|[1-9][0-9_]*)?(\.[0-9]*)?([eE][-+]?[0-9]+)?")
"""As amounts are written. Codes, such as 01067, +4930123 and 0x1F, are not."""
_SCHEMA_LITERALS = ("const", "default", "enum", "examples")


class TypedYaml(NamedTuple):
    data: Any
    sources: dict[KeyPath, SourceLocation]
    warnings: list[str]
    """Each begins with its line."""


def read_typed_yaml(text: str, within: KeyPath = ()) -> TypedYaml:
    """`within` is the place that the text would have in a whole agent file."""
    data, sources = read_yaml_with_sources(text)
    lines, warnings = text.split("\n"), []
    for place, (line, word) in sources.items():
        if word is None or not place:
            continue
        parents = [data]
        for part in place[:-1]:
            parents.append(parents[-1][part])
        if (value := parents[-1][place[-1]]) is None:
            continue
        whole = (*within, *place)
        types = types_at(whole)
        if types == {"string"}:
            value = word
            if re.search(re.escape(word[-40:]) + r" #\S", lines[line - 1]):
                warnings.append(f"line {line}: the text ends at the #. If more belongs to it, use quotes.")
        elif types == {"boolean"}:
            value = _YES_AND_NO.get(word.lower(), value)
        elif isinstance(value, str) and (number := parse_number(word)) is not None:
            is_exact = isinstance(number, int) or is_exact_as_float(word)
            if (op := _operator_at(place, parents)) in ORDERINGS:
                if not is_exact:
                    raise InvalidYaml(line, f"{word[:40]} has too many digits for a condition. Use at most 15.")
                value = number
            elif op:
                if op != "matches" and is_exact and _QUANTITY.fullmatch(word):
                    warnings.append(f"line {line}: {word} is kept as text. For the number, write {number!r}.")
            elif types & {"integer", "number"}:
                value = number if is_exact or "string" not in types else word
            elif _QUANTITY.fullmatch(word) and not _is_label(whole, place, parents):
                value = number
        parents[-1][place[-1]] = value
    return TypedYaml(data, sources, warnings)


def _operator_at(place: KeyPath, parents: list[Any]) -> str | None:
    """The condition's, if the place is in the value of one."""
    for depth in range(4, len(place)):
        if (place[depth - 4], place[depth - 2], place[depth]) == ("rules", "when", "value"):
            return str(parents[depth].get("op"))
    return None


def _is_label(whole: KeyPath, place: KeyPath, parents: list[Any]) -> bool:
    """Whether a place that no setting describes holds the user's own data, or a text's value in a JSON Schema."""
    keys = zip(place[-2:], parents[-2:], strict=True)
    return whole[2:3] == ("extra",) or any(
        key in _SCHEMA_LITERALS and parent.get("type") not in ("number", "integer") and "output_schema" in place
        for key, parent in keys
    )
