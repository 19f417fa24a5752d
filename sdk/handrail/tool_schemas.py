"""Rewrites a tool's JSON Schema, of any draft, and its name into a form that every provider accepts."""

import re
from collections.abc import Callable
from typing import Any

from handrail.wire import FILE_FORMAT

Schema = dict[str, Any]

_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
    | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_OLD_KEYWORDS = frozenset(
    {"items", "additionalItems", "dependencies", "id", "$id", "$ref", "$recursiveRef", "$recursiveAnchor", *_BOUNDS}
)
"""Keywords that draft 2020-12 dropped, or whose form it changed."""
_PATTERN_PIECE = re.compile(r"(\(\?<?[=!]|\\[1-9k])|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
"""The group matches a lookaround or a backreference. The rest skips escapes and classes, which can look like one."""


def upgrade_schema(schema: Schema) -> Schema:
    """A copy in the syntax of draft 2020-12, which accepts the same values.

    `$schema` is not changed, because it also decides whether `format` is checked.
    """
    return rewrite_schema(schema, lambda part: _upgraded(part, schema))


def repair_schema(parameters: Schema) -> Schema:
    """An upgraded copy whose root has the type `object` and whose arrays all have `items`.

    It accepts the same arguments.
    """
    return {
        "type": "object",
        "properties": {},
        **rewrite_schema(parameters, lambda p: _with_items(_upgraded(p, parameters))),
    }


def schema_for_provider(parameters: Schema) -> Schema:
    """A repaired copy to send to a model. It may accept more values, so check calls against the original.

    OpenAI, Groq and llama.cpp reject the whole request if one pattern needs backtracking. Such a pattern is moved into
    the description, where the model can still read it. So is the mark of a file, which no model knows.
    """
    sent = rewrite_schema(repair_schema(parameters), _with_keywords_as_notes)
    sent.pop("$schema", None)
    return sent


def sanitize_tool_name(name: str) -> str:
    """The name in the characters that every provider accepts: `orders.find` is `orders_find`. It may be too long."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def needs_backtracking(pattern: str) -> bool:
    """Whether the regular expression has a lookaround or a backreference."""
    return any(_PATTERN_PIECE.findall(pattern))


def rewrite_schema(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Applies `change` to a copy of the schema and of each subschema, from the outside in."""

    def inside(value: Any) -> Any:
        if isinstance(value, list):
            return [inside(item) for item in value]
        return rewrite_schema(value, change) if isinstance(value, dict) else value

    changed = change(dict(schema))
    # Only keywords that hold schemas are entered: a `default` or an `enum` is data, even if it looks like one.
    for keyword, value in changed.items():
        if keyword in _HOLD_SCHEMAS:
            changed[keyword] = inside(value)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            changed[keyword] = {name: inside(item) for name, item in value.items()}
    return changed


def _with_items(schema: Schema) -> Schema:
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        # `items` takes every item that `unevaluatedItems` would otherwise have checked.
        has_other_items = not {"allOf", "anyOf", "oneOf", "if", "$ref", "contains"}.isdisjoint(schema)
        schema.setdefault("items", {} if has_other_items else schema.get("unevaluatedItems", {}))
    return schema


def _upgraded(schema: Schema, root: Schema) -> Schema:
    if _OLD_KEYWORDS.isdisjoint(schema):
        return schema
    if isinstance(schema.get("items"), list):
        if leading := schema.pop("items"):
            schema["prefixItems"] = leading
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            keyword = _dependency_keyword(needs)
            if isinstance(others := schema.get(keyword, {}), dict):
                schema[keyword] = {**others, name: needs}
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    _upgrade_references(schema, root)
    return schema


def _upgrade_references(schema: Schema, root: Schema) -> None:
    if isinstance(schema.get("id"), str) and "draft-04" in str(root.get("$schema")):
        schema["$id"] = schema.pop("id")
    if isinstance(schema.get("$id"), str) and "#" in schema["$id"]:
        address, _, anchor = schema.pop("$id").partition("#")
        if address:
            schema["$id"] = address
        # Some generators give each part its own JSON pointer as an id. That is no anchor.
        if anchor and not anchor.startswith("/"):
            schema["$anchor"] = anchor
    if isinstance(schema.get("$recursiveAnchor"), bool) and schema.pop("$recursiveAnchor"):
        schema["$dynamicAnchor"] = "recursive"
    if schema.get("$recursiveRef") == "#":
        del schema["$recursiveRef"]
        schema["$dynamicRef"] = "#recursive" if root.get("$recursiveAnchor") is True else "#"
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
        schema["$ref"] = _upgraded_pointer(reference, root)


def _upgraded_pointer(reference: str, root: Schema) -> str:
    """Follows the pointer through the original schema, and renames each step whose keyword the upgrade renames."""
    steps = reference.split("/")
    found: Any = root
    is_keyword = True
    for at, step in enumerate(steps[1:], 1):
        parent, name = found, step.replace("~1", "/").replace("~0", "~")
        try:
            found = parent[int(name) if isinstance(parent, list) else name]
        except (LookupError, ValueError, TypeError):
            break
        if not is_keyword and steps[at - 1] == "dependencies":
            steps[at - 1] = _dependency_keyword(found)
        elif is_keyword and isinstance(parent, dict) and isinstance(parent.get("items"), list):
            steps[at] = {"items": "prefixItems", "additionalItems": "items"}.get(step, step)
        is_keyword = not (is_keyword and step in _HOLD_NAMED_SCHEMAS)
    return "/".join(steps)


def _dependency_keyword(needs: Any) -> str:
    return "dependentRequired" if isinstance(needs, list) else "dependentSchemas"


def _with_keywords_as_notes(schema: Schema) -> Schema:
    notes = []
    if schema.get("format") == FILE_FORMAT:
        del schema["format"]
        notes.append("The id of a file in this conversation.")
    if isinstance(schema.get("pattern"), str) and needs_backtracking(schema["pattern"]):
        notes.append(f"Must match the regular expression {schema.pop('pattern')}")
    if isinstance(by_name := schema.get("patternProperties"), dict) and any(map(needs_backtracking, by_name)):
        notes.append(f"Takes properties whose names match {' or '.join(schema.pop('patternProperties'))}")
        schema.pop("additionalProperties", None)
        schema.pop("unevaluatedProperties", None)
    if notes:
        schema["description"] = "\n".join(filter(None, [str(schema.get("description", "")), *notes]))
    return schema
