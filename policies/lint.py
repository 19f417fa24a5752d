"""Warns about rules that look mistyped. These are not errors, because a worker may register the tool later."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from handrail.wire import Tool, to_json
from handrail_server.policies.conditions import Condition
from handrail_server.policies.schema import Rule, Total
from handrail_server.policies.tool_patterns import HOOK_SOURCE, matches_tool
from handrail_server.tenants.base.schemas import suggest

_TYPE_IN_WORDS = {"string": "text", "integer": "a number", "number": "a number", "boolean": "true or false"}
_JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean"}
_CALLERS_TOOLS = "If a calling program, a page or a served agent brings the tool, the rule works as it is."
_MIN_SIMILARITY = 0.75
"""Enough for two swapped letters in four. With difflib's default, `delete_file` would be a misspelt `delegate`."""


def lint_rule(rule: Rule, tools: Sequence[Tool]) -> list[str]:
    found = [
        f"{unknown_tool_warning(pattern, tools)} {_CALLERS_TOOLS}"
        for pattern in (rule.tool, *rule.except_, *rule.after)
        if pattern != HOOK_SOURCE and not any(matches_tool(pattern, tool) for tool in tools)
    ]
    if not any(map(rule.covers, tools)):
        return found or ["The exceptions leave no known tool for this rule."]
    schemas = [tool.input_schema for tool in tools if rule.covers(tool)] if rule.when or rule.total else []
    effect = "never holds" if rule.verdict == "allow" else "always holds"
    found += [warning for condition in rule.when if (warning := _lint_condition(condition, schemas, effect))]
    return [*found, *_lint_total(rule.total, schemas)] if rule.total else found


def unknown_tool_warning(pattern: str, tools: Sequence[Tool]) -> str:
    by_lowercase = {tool.name.lower(): tool.name for tool in tools}
    is_glob = "*" in pattern or "?" in pattern
    close = [] if is_glob else difflib.get_close_matches(pattern.lower(), by_lowercase, n=1, cutoff=_MIN_SIMILARITY)
    advice = f"Did you mean '{by_lowercase[close[0]]}'?" if close else "Start its worker, or check the name."
    return f"No known tool matches `{pattern}`. {advice}"


def _lint_condition(condition: Condition, schemas: list[Any], effect: str) -> str | None:
    """Warns if no schema has the condition's argument, or if the argument's type differs from the value's."""
    schemas, advice = _schemas_of_argument(condition.arg, schemas)
    if not schemas:
        return f"No tool of this rule has the argument `{condition.arg}`, so the condition {effect}. {advice}"
    declared = {_TYPE_IN_WORDS.get(_type_of(schema)) for schema in schemas}
    values = condition.value if condition.op == "in" else [condition.value]
    mismatches = [value for value in values if _TYPE_IN_WORDS.get(_JSON_TYPES.get(type(value), "")) not in declared]
    if None in declared or not mismatches:
        return None
    kinds = " or ".join(sorted(map(str, declared)))
    if len(mismatches) < len(values):
        return f"`{condition.arg}` is {kinds}, and {to_json(mismatches[0])[:100]} in the list is not. Check its quotes."
    return f"`{condition.arg}` is {kinds} and the value is not, so the condition {effect}."


def _lint_total(total: Total, schemas: list[Any]) -> Iterator[str]:
    for path in dict.fromkeys(each for each in (total.of, *total.per) if each and each != "@user"):
        found, advice = _schemas_of_argument(path, schemas)
        if not found:
            yield f"No tool of this rule has the argument `{path}`, so every call counts as over the total. {advice}"
        elif path == total.of and all(_type_of(schema) in ("boolean", "array", "object") for schema in found):
            yield f"`{path}` is not a number, so every call counts as over the total."


def _schemas_of_argument(path: str, schemas: list[Any]) -> tuple[list[Any], str]:
    """The argument's schema in each tool that has it. If no tool has it, the text suggests another name."""
    for key in path.split("."):
        inner = [schema for outer in schemas if (schema := _schema_of_key(outer, key)) is not None]
        if not inner:
            return [], suggest(key, {name for schema in schemas for name in schema["properties"]})
        schemas = inner
    return schemas, ""


def _type_of(schema: Any) -> str:
    return str(schema.get("type")) if isinstance(schema, dict) else ""


def _schema_of_key(schema: Any, key: str) -> Any:
    """The schema of a property or an item. None if the schema lists its properties, and the key is not one."""
    if not isinstance(schema, dict):
        return {}
    if isinstance(properties := schema.get("properties"), dict):
        return properties.get(key, {} if schema.get("additionalProperties") else None)
    return schema.get("items", {}) if key.isdecimal() else {}
