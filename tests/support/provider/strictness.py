"""The checks by which the mock refuses whatever the strictest real provider would refuse."""

import json
import re
from itertools import pairwise


class Invalid(Exception):
    pass


def parse_arguments(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        raise Invalid(f"arguments are not JSON: {text!r}") from None


def check(request):
    if re.search("[\ud800-\udfff]", json.dumps(request.body, ensure_ascii=False)):
        raise Invalid("the body holds a lone surrogate")
    if not request.messages or request.messages[0].role != "user":
        raise Invalid("the conversation must open with a user message")
    if request.messages[-1].role == "assistant":
        raise Invalid("the conversation must not end with an assistant message")
    for name, schema in request.tools.items():
        _check_name(name)
        _check_arrays(name, schema)
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
            raise Invalid(f"the schema of tool {name!r} must be a plain object at the top level")
    _check_pairs(request.messages)
    if request.dialect.startswith("openai"):
        _check_turns(request.messages)
        _check_patterns(list(request.tools.values()))


def _check_turns(messages):
    """Mistral's API and strict chat templates refuse these orders of roles. Anthropic and Google join such messages."""
    for before, after in pairwise(message.role for message in messages):
        if (before, after) in (("tool", "user"), ("user", "user"), ("assistant", "assistant")):
            raise Invalid(f"Unexpected role '{after}' after role '{before}'")


def _check_name(name):
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        raise Invalid(f"bad tool name {name!r}")


def _check_arrays(tool, schema):
    if isinstance(schema, dict):
        if schema.get("type") == "array" and "items" not in schema:
            raise Invalid(f"array schema missing items in tool {tool!r}")
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        _check_arrays(tool, inner)


def _check_patterns(schema):
    if isinstance(schema, dict):
        if isinstance(pattern := schema.get("pattern"), str) and re.search(r"\(\?<?[=!]", pattern):
            raise Invalid("Invalid JSON schema: regex lookaround is not supported")
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        _check_patterns(inner)


def _check_pairs(messages):
    seen, unanswered = set(), set()
    for message in messages:
        if message.role == "tool":
            if message.call_id not in unanswered:
                raise Invalid(f"orphaned result for call id {message.call_id!r}")
            unanswered.remove(message.call_id)
        elif unanswered:
            break
        for call in message.calls:
            _check_name(call.name)
            if not call.id or call.id in seen:
                raise Invalid(f"empty or repeated call id {call.id!r}")
            if not isinstance(call.arguments, dict):
                raise Invalid(f"arguments are not a JSON object: {call.arguments!r}")
            seen.add(call.id)
            unanswered.add(call.id)
    if unanswered:
        raise Invalid(f"unanswered call ids {sorted(unanswered)}")
