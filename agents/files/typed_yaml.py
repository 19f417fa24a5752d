"""Reads an agent file's YAML, and lets the schema decide the type of each unquoted value.

Plain YAML guesses a type from how a value looks. Here `1.10` is a string if the setting is a name, and `no` is false
only if the setting is a boolean.
"""

import re
from typing import Any, NamedTuple

from handrail_server.agents.files.schema import types_at
from handrail_server.agents.yaml_text import InvalidYaml, KeyPath, SourceLocation, parse_number, read_yaml_with_sources
from handrail_server.policies.conditions import ORDERINGS, is_exact_as_float

_YES_AND_NO = {"yes": True, "on": True, "no": False, "off": False}
_QUANTITY = re.compile(r"-?(0|[1-9][0-9_]*)?(\.[0-9]*)?([eE][-+]?[0-9]+)?")
"""Matches numbers as amounts are written. It doesn't match codes such as 01067, +4930123 and 0x1F."""
_SCHEMA_LITERALS = ("const", "default", "enum", "examples")


class TypedYaml(NamedTuple):
    data: Any
    sources: dict[KeyPath, SourceLocation]
    warnings: list[str]
    """Each warning begins with its line number."""


def read_typed_yaml(text: str, within: KeyPath = ()) -> TypedYaml:
    """Raises InvalidYaml. If the text is only a part of an agent file, `within` is the path of that part."""
    data, sources = read_yaml_with_sources(text)
    lines, warnings = text.split("\n"), []
    for path, (line, word) in sources.items():
        if word is None or not path:
            continue
        parents = [data]
        for part in path[:-1]:
            parents.append(parents[-1][part])
        if (value := parents[-1][path[-1]]) is None:
            continue
        full_path = (*within, *path)
        types = types_at(full_path)
        if types == {"string"}:
            value = word
            if re.search(re.escape(word[-40:]) + r" #\S", lines[line - 1]):
                warnings.append(f"line {line}: the text ends at the #. If more belongs to it, use quotes.")
        elif types == {"boolean"}:
            value = _YES_AND_NO.get(word.lower(), value)
        elif isinstance(value, str) and (number := parse_number(word)) is not None:
            # `read_yaml` kept a word such as 1.10 or 01067 as text. Where it stands decides whether it is a number.
            is_exact = isinstance(number, int) or is_exact_as_float(word)
            if (op := _operator_at(path, parents)) in ORDERINGS:  # A condition such as "less than" needs a number.
                if not is_exact:
                    raise InvalidYaml(line, f"{word[:40]} has too many digits for a condition. Use at most 15.")
                value = number
            elif op:  # The other operators can compare text, so the word stays text.
                if op != "matches" and is_exact and _QUANTITY.fullmatch(word):
                    warnings.append(f"line {line}: {word} is kept as text. For the number, write {number!r}.")
            elif types & {"integer", "number"}:
                value = number if is_exact or "string" not in types else word
            elif _QUANTITY.fullmatch(word) and not _holds_user_text(full_path, path, parents):
                value = number
        parents[-1][path[-1]] = value
    return TypedYaml(data, sources, warnings)


def _operator_at(path: KeyPath, parents: list[Any]) -> str | None:
    """The operator of a policy condition, if the path leads into that condition's `value`."""
    for depth in range(4, len(path)):
        if (path[depth - 4], path[depth - 2], path[depth]) == ("rules", "when", "value"):
            return str(parents[depth].get("op"))
    return None


def _holds_user_text(full_path: KeyPath, path: KeyPath, parents: list[Any]) -> bool:
    """Whether a value that has no declared type must stay text, even if it looks like a number.

    That is so under `extra`, and for literals in a JSON Schema whose own type is not a number.
    """
    keys = zip(path[-2:], parents[-2:], strict=True)
    is_in_schema = "output_schema" in path or "frontend_tools" in path
    return full_path[2:3] == ("extra",) or any(
        key in _SCHEMA_LITERALS and parent.get("type") not in ("number", "integer") and is_in_schema
        for key, parent in keys
    )
