"""Prepares an MCP server's tools for the catalogue: checks their schemas, and gives them valid, unique names."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.conf import settings

from handrail.text import deeper_than
from handrail.tool_schemas import sanitize_tool_name
from handrail.wire import McpTool, Tool, Value
from handrail_server.agents.tools.catalogue import schema_error

_MAX_NAME_CHARS = 64
_MAX_MCP_NAME_CHARS = 512


class SkippedTool(Value, frozen=True):
    """A tool that the server lists, but that is left out of the catalogue."""

    mcp_name: str
    reason: str


@dataclass
class NamedTools:
    tools: dict[str, Tool] = field(default_factory=dict)
    """The tools for the catalogue, by the server's own name for each."""
    unusable: list[SkippedTool] = field(default_factory=list)
    clashes: list[SkippedTool] = field(default_factory=list)
    """The tools whose catalogue name already belongs to another tool."""


class CheckedTools(NamedTuple):
    usable: dict[str, McpTool]
    unusable: list[SkippedTool]


def check_tools(listed: Sequence[McpTool]) -> CheckedTools:
    """Separates the usable tools from the others. Checking schemas can be slow, so call it before a transaction."""
    usable: dict[str, McpTool] = {}
    unusable = []
    for tool in listed:
        reason = "It is listed twice." if tool.name in usable else _why_unusable(tool)
        if reason:
            unusable.append(SkippedTool(tool.name[:_MAX_MCP_NAME_CHARS], reason))
        else:
            usable[tool.name] = tool
    return CheckedTools(usable, unusable)


def assign_names(
    checked: CheckedTools, prefix: str, owners: Mapping[str, str], earlier_names: Mapping[str, str]
) -> NamedTools:
    """Gives each usable tool its name in the catalogue.

    `owners` describes who has each name that is taken. `earlier_names` has the names that this server's tools already
    have, by the server's own name for each.
    """
    named, usable = NamedTools(unusable=checked.unusable), checked.usable
    # Rules and waiting calls refer to tools by name, so a departing tool's name is not given to another tool.
    taken = set(earlier_names.values())
    # Tools whose names need no change come first, so that they keep them.
    for mcp_name in sorted(usable, key=lambda each: (sanitize_tool_name(prefix + each) != prefix + each, each)):
        tool = usable[mcp_name]
        if (name := earlier_names.get(tool.name)) is None:
            name = sanitize_tool_name(prefix + tool.name)
            if name in taken or len(name) > _MAX_NAME_CHARS:
                name = _with_hash_suffix(name, tool.name)
            if owner := owners.get(name) or ("another of this server's tools" if name in taken else None):
                named.clashes.append(SkippedTool(tool.name, f"The name '{name}' belongs to {owner}."))
                continue
            taken.add(name)
        schema = {"type": "object", **tool.input_schema}
        named.tools[tool.name] = Tool(
            name, tool.description, schema, side_effect=not tool.read_only, idempotent=tool.idempotent
        )
    return named


def _why_unusable(tool: McpTool) -> str | None:
    if not 1 <= len(tool.name) <= _MAX_MCP_NAME_CHARS:
        return f"Its name must be text of 1 to {_MAX_MCP_NAME_CHARS} characters."
    if not isinstance(tool.input_schema, dict):
        return "Its inputSchema must be a JSON object."
    if deeper_than(tool.input_schema, settings.LIMITS.json_depth):
        return f"Its inputSchema is nested too deeply: {settings.LIMITS.describe('json_depth')}."
    if tool.fault:
        return tool.fault[:500]
    error = schema_error(tool.input_schema)
    return f"Its inputSchema {error[:500]}" if error else None


def _with_hash_suffix(name: str, mcp_name: str) -> str:
    """Makes a name unique. The suffix depends only on the server's name for the tool, so it never changes."""
    suffix = f"_{hashlib.blake2b(mcp_name.encode(), digest_size=3).hexdigest()}"
    return name[: _MAX_NAME_CHARS - len(suffix)] + suffix
