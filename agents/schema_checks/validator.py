"""Checking a value with jsonschema-rs. Nothing here is bounded in time: `agents.schemas` decides where it may run.

JOINED: How much work it is to say why a value doesn't fit a schema.

The library's verdict is quick, but to explain it, it follows every branch and keeps each fault. With a recursive
`anyOf` that doubles at each level of the value, which would use up the check's time for a verdict that is known.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from handrail.tool_schemas import upgrade_schema
from handrail.wire import to_json

_MAX_FAULTS = 5
_UNEXPLAINED = "the value doesn't fit the schema, and the two are too large or too deeply nested to say where"
_OLD_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09)/schema#?")
_NEW_KEYWORD = re.compile(r'"(prefixItems|dependentRequired|dependentSchemas|\$anchor)":')
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=2**62)
"""The library takes a pattern that reaches this limit as not matching, which under `not` would let the value pass."""


class CompiledSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError for a broken schema. It loads nothing remote."""
        self._schema = upgrade_schema(schema)
        old_draft = _OLD_DRAFT.fullmatch(str(schema.get("$schema")))
        draft = old_draft[1] if old_draft else ""
        # Drafts 6 and 7 have rules of their own, which hold unless the schema now uses a keyword that they lack.
        if draft in ("draft-04", "draft/2019-09") or (draft and _NEW_KEYWORD.search(to_json(self._schema))):
            del self._schema["$schema"]
        checks_formats = True if draft.startswith("draft-") else None
        try:
            self._validator = jsonschema_rs.validator_for(
                self._schema, validate_formats=checks_formats, pattern_options=_PATTERNS, offline=True
            )
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(_shortened(error.message)) from None

    def faults(self, value: Any) -> str | None:
        """What is wrong with the value, field by field, or None."""
        if self._validator.is_valid(value):
            return None
        if not is_quick_to_explain(self._schema, value):
            return _UNEXPLAINED
        faults = []
        for error in itertools.islice(self._validator.iter_errors(value), _MAX_FAULTS):
            path, message = ".".join(map(str, error.instance_path)), _shortened(error.message)
            faults.append(f"{path}: {message}" if path else message)
        return "; ".join(faults)


def _shortened(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"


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
