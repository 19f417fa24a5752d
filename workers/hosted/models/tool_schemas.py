"""A tool's schema with a plain object at its top. OpenAI and Anthropic refuse a whole request for one without."""

from typing import Any

from handrail.wire import to_json

_UNIONS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_UNIONS, "enum", "not")


def flatten_top_level(schema: dict[str, Any]) -> dict[str, Any]:
    """It names every argument. What it can no longer demand, it says in its description."""
    schema = _resolved(schema, schema)
    if not (demands := {key: schema[key] for key in _REFUSED_AT_THE_TOP if key in schema}):
        return schema
    forms: dict[str, list[Any]] = {}
    for union in _UNIONS:
        for branch in filter(lambda branch: isinstance(branch, dict), schema.get(union, ())):
            for name, form in _resolved(branch, schema).get("properties", {}).items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
    offered = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    note = f"The arguments must also fit this JSON Schema: {to_json(demands)}"
    return {key: value for key, value in schema.items() if key not in demands} | {
        "properties": offered | schema.get("properties", {}),
        "description": f"{schema.get('description', '')} {note}".strip(),
    }


def _resolved(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """With the definition that its `$ref` names in place of that, as pydantic writes a model that holds itself."""
    section, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    if section not in ("$defs", "definitions") or not isinstance(target := root.get(section, {}).get(name), dict):
        return schema
    own = {key: value for key, value in schema.items() if key != "$ref"}
    return target | own | {"properties": target.get("properties", {}) | own.get("properties", {})}
