"""Mending the tool schemas that are valid JSON Schema but that providers refuse."""

from typing import Any

_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
    | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


def repair(parameters: dict[str, Any]) -> dict[str, Any]:
    """A copy that accepts the same arguments, in which the whole is an object and every array has `items`."""
    return {"type": "object", "properties": {}, **_with_items(parameters)}


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    mended = dict(schema)
    # Only keywords that hold schemas are entered: a `default` or an `enum` is data, even if it looks like one.
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            mended[keyword] = _with_items(value)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            mended[keyword] = {name: _with_items(item) for name, item in value.items()}
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        mended.setdefault("items", {})
    return mended
