"""How much work it is to say why a value doesn't fit a schema.

The library's verdict is quick, but to explain it, it follows every branch and keeps each fault. With a recursive
`anyOf` that doubles at each level of the value, which would use up the check's time for a verdict that is known.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from handrail.wire import to_json

_MOST_STEPS = 10_000
_CHARS_PER_STEP = 1000
"""A fault quotes its value."""

_FOR_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_ANY_ITEM = ("contains", "additionalItems", "unevaluatedItems")
_FOR_ANY_PROPERTY = ("additionalProperties", "unevaluatedProperties", "propertyNames")


def is_quick_to_explain(root: dict[str, Any], value: Any) -> bool:
    """It counts each part of the schema that could meet each part of the value, and errs towards no."""
    pending, steps = [(root, value)], 0
    try:
        while pending:
            schema, part = pending.pop()
            size = 1 + len(to_json(part)) // _CHARS_PER_STEP
            if (steps := steps + size * len(schema)) > _MOST_STEPS:
                return False
            for inner, met in _meetings(root, schema, part):
                if (steps := steps + 1) > _MOST_STEPS:
                    return False
                if isinstance(inner, dict) and inner:
                    pending.append((inner, met))
    except (LookupError, ValueError, TypeError, AttributeError):  # A reference or a keyword that isn't followed here.
        return False
    return True


def _meetings(root: dict[str, Any], schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    if "$dynamicRef" in schema or "$recursiveRef" in schema:
        raise LookupError
    if schema is not root and _has_own_base(schema) and '"$ref"' in to_json(schema):
        raise LookupError
    if "$ref" in schema:
        yield _pointed_at(root, schema["$ref"]), value
    yield from ((inner, value) for inner in _under(schema, _FOR_THE_VALUE))
    if isinstance(value, list):
        for inner in (schema[key] for key in ("prefixItems", "items") if key in schema):
            yield from zip(inner, value, strict=False) if isinstance(inner, list) else ((inner, item) for item in value)
        yield from ((inner, item) for inner in _under(schema, _FOR_ANY_ITEM) for item in value)
    elif isinstance(value, dict):
        for key in ("dependentSchemas", "dependencies"):
            yield from ((inner, value) for inner in schema.get(key, {}).values())
        yield from ((inner, value[name]) for name, inner in schema.get("properties", {}).items() if name in value)
        for inner in (*_under(schema, _FOR_ANY_PROPERTY), *schema.get("patternProperties", {}).values()):
            yield from ((inner, item) for item in value.values())


def _under(schema: dict[str, Any], keys: tuple[str, ...]) -> Iterator[Any]:
    for inner in (schema[key] for key in keys if key in schema):
        yield from inner if isinstance(inner, list) else [inner]


def _pointed_at(root: dict[str, Any], reference: str) -> Any:
    start, *path = unquote(reference).split("/")
    if start.startswith("#") and start != "#":
        return _anchored(root, start[1:])
    if start != "#":
        raise LookupError
    found: Any = root
    for name in path:
        found = found[int(name) if isinstance(found, list) else name.replace("~1", "/").replace("~0", "~")]
        if isinstance(found, dict) and _has_own_base(found):
            raise LookupError
    return found


def _anchored(root: dict[str, Any], name: str) -> Any:
    """Only where anchors usually are: at the top, or on a definition."""
    for schema in (root, *root.get("$defs", {}).values(), *root.get("definitions", {}).values()):
        if isinstance(schema, dict) and schema.get("$anchor") == name and (schema is root or not _has_own_base(schema)):
            return schema
    raise LookupError


def _has_own_base(schema: dict[str, Any]) -> bool:
    """Then `#` means that schema to the references inside it."""
    return isinstance(schema.get("$id", schema.get("id")), str)
