"""The sentence that tells a person what a tool call does, made from the `describe` of a rule or a tool.

In `Pay {amount} USD to {vendor.name}`, each placeholder is a path into the call's JSON arguments. A model wrote those
arguments, so no value may pass for the words around it: anything but a single plain word is quoted, and a sentence
never has a line break or an invisible character.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from handrail.text import MISSING, find_argument, reveal
from handrail.wire import Tool

MAX_TEMPLATE_CHARS = 500
MAX_PLACEHOLDERS = 10
MAX_VALUE_CHARS = 100

_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")
_PATH = re.compile(r"[\w$@-]{1,100}(\.[\w$@-]{1,100})*")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_.@/:#+-]+")
_QUOTES = '"\u201c\u201d\u201e\u201f\u2033\u2036\u02ba\u02dd\u02ee\u275d\u275e\u3003\u301d\u301e\u301f\uff02'
"""The closing quote, and the characters that look like it."""


class Part(NamedTuple):
    text: str
    is_argument: bool


def check_template(template: str) -> str:
    """Returns the template, or raises ValueError with words that can follow the name of its field."""
    if not template.strip() or len(template) > MAX_TEMPLATE_CHARS:
        raise ValueError(f"must have 1 to {MAX_TEMPLATE_CHARS} characters")
    if len(placeholders(template)) > MAX_PLACEHOLDERS:
        raise ValueError(f"must have at most {MAX_PLACEHOLDERS} placeholders")
    return template


def check_tool_template(tool: Tool) -> None:
    """Raises ValueError if the tool's `describe` is malformed, or names an argument that the tool doesn't have."""
    if tool.describe is None:
        return
    try:
        unknown = unknown_placeholders(check_template(tool.describe), tool.input_schema)
    except ValueError as error:
        raise ValueError(f"The `describe` of the tool {tool.name!r} {error}.") from None
    if unknown:
        known = ", ".join(tool.input_schema.get("properties", ()))[:500] or "none"
        raise ValueError(
            f"The `describe` of the tool {tool.name!r} names the unknown argument `{unknown[0]}`. It has: {known}."
        )


def placeholders(template: str) -> list[str]:
    return [part.text for part in _parse(template) if part.is_argument]


def unknown_placeholders(template: str, schema: dict[str, Any]) -> list[str]:
    """The placeholders that name no argument of a tool. A schema that lists no properties may have any."""
    return [path for path in placeholders(template) if not _may_have(schema, path)]


def render_sentence(template: str, arguments: dict[str, Any]) -> str:
    return "".join(part.text for part in render_parts(template, arguments))


def render_parts(template: str, arguments: dict[str, Any]) -> list[Part]:
    """The sentence in pieces, for a reader that shows the arguments in another style than the words."""
    return [
        Part(_argument(arguments, text) if is_argument else reveal(text), is_argument)
        for text, is_argument in _parse(template)
    ]


def _parse(template: str) -> Iterator[Part]:
    for token in _TOKEN.findall(" ".join(template.split())):
        if token in ("{{", "}}"):
            yield Part(token[0], False)
        elif token in ("{", "}"):
            raise ValueError(f"has a `{token}` outside a placeholder. For the character itself, write `{token * 2}`")
        elif not token.startswith("{"):
            yield Part(token, False)
        elif _PATH.fullmatch(token[1:-1]):
            yield Part(token[1:-1], True)
        else:
            raise ValueError(f"has `{token[:100]}`, but a placeholder only names an argument, like `{{vendor.name}}`")


def _argument(arguments: dict[str, Any], path: str) -> str:
    if (value := find_argument(arguments, path)) is None or value is MISSING:
        return f"[no {path[:MAX_VALUE_CHARS]}]"
    if isinstance(value, str):
        is_plain = len(value) <= MAX_VALUE_CHARS and _PLAIN_WORD.fullmatch(value)
        return value if is_plain else _shortened(value, escaped=_QUOTES + "\\", between="“”")
    if isinstance(value, bool | list | dict):
        return _shortened(json.dumps(value, ensure_ascii=False))
    # A number is never cut, because its first digits would read as a smaller number.
    digits = f"{Decimal(repr(value)):f}"
    return next((each for each in (digits, repr(value)) if len(each) <= MAX_VALUE_CHARS), "[a very long number]")


def _shortened(text: str, escaped: str = "", between: str = "") -> str:
    shown, kept = "", 0
    for character in text:
        piece = f"\\{character}" if character in escaped else reveal(character)
        if len(shown) + len(piece) > MAX_VALUE_CHARS:
            break
        shown, kept = shown + piece, kept + 1
    if kept == len(text):
        return f"{between[:1]}{shown}{between[1:]}"
    return f"{between[:1]}{shown}…{between[1:]} [cut from {len(text):,} characters]"


def _may_have(root: dict[str, Any], path: str) -> bool:
    schemas: list[Any] = [root]
    for key in path.split("."):
        schemas = [inner for outer in _alternatives(root, schemas) if (inner := _schema_below(outer, key)) is not None]
    return bool(schemas)


def _alternatives(root: dict[str, Any], pending: list[Any]) -> Iterator[dict[str, Any]]:
    """Follows `anyOf`, `oneOf`, `allOf` and `$ref`. What can't be followed becomes the schema that allows anything."""
    seen: set[int] = set()
    while pending:
        if not isinstance(schema := pending.pop(), dict) or not schema:
            yield {}
        elif id(schema) not in seen:
            seen.add(id(schema))
            inner = [each for keyword in ("anyOf", "oneOf", "allOf") for each in schema.get(keyword, ())]
            if "$ref" in schema:
                section, _, name = schema["$ref"].removeprefix("#/").partition("/")
                inner.append(found.get(name) if isinstance(found := root.get(section), dict) else None)
            pending += inner
            if not inner or "properties" in schema:
                yield schema


def _schema_below(schema: dict[str, Any], key: str) -> Any:
    """The schema of a property or an item, or None if a value of this schema has no such key."""
    if "properties" in schema:
        is_open = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
        return schema["properties"].get(key, {} if is_open else None)
    if schema.get("type") == "array":
        return schema.get("items", {}) if key.isascii() and key.isdecimal() else None
    return None if schema.get("type") in ("string", "number", "integer", "boolean", "null") else {}
