"""Fitting an MCP server's tools into the catalogue: names that every provider takes, and schemas that can be used."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.conf import settings

from handrail.text import deeper_than
from handrail.wire import McpTool, Tool, Value
from handrail_server.agents.tools.catalogue import schema_error

_LONGEST_NAME = 64
_LONGEST_MCP_NAME = 512


class SkippedTool(Value, frozen=True):
    mcp_name: str
    reason: str


@dataclass
class NamedTools:
    tools: dict[str, Tool] = field(default_factory=dict)
    """By the name that the server knows."""
    unusable: list[SkippedTool] = field(default_factory=list)
    clashes: list[SkippedTool] = field(default_factory=list)


class CheckedTools(NamedTuple):
    usable: dict[str, McpTool]
    unusable: list[SkippedTool]


def check_tools(listed: Sequence[McpTool]) -> CheckedTools:
    """Checking schemas can be slow, so call it before a transaction."""
    usable: dict[str, McpTool] = {}
    unusable = []
    for tool in listed:
        if fault := "It is listed twice." if tool.name in usable else _fault(tool):
            unusable.append(SkippedTool(tool.name[:_LONGEST_MCP_NAME], fault))
        else:
            usable[tool.name] = tool
    return CheckedTools(usable, unusable)


def assign_names(
    screened: CheckedTools, prefix: str, owners: Mapping[str, str], settled: Mapping[str, str]
) -> NamedTools:
    """`owners` says who else has each name. `settled` has the names given earlier, by the server's own."""
    fitted, usable = NamedTools(unusable=screened.unusable), screened.usable
    # Rules and waiting calls go by name, so a name never passes from one tool to another, even as the first leaves.
    given = set(settled.values())
    for tool in sorted(usable.values(), key=lambda tool: (_plain(prefix, tool.name) != prefix + tool.name, tool.name)):
        if (name := settled.get(tool.name)) is None:
            name = _plain(prefix, tool.name)
            if name in given or len(name) > _LONGEST_NAME:
                name = _distinct(name, tool.name)
            if owner := owners.get(name) or ("another of this server's tools" if name in given else None):
                fitted.clashes.append(SkippedTool(tool.name, f"The name '{name}' belongs to {owner}."))
                continue
            given.add(name)
        schema = {"type": "object", **tool.input_schema}
        fitted.tools[tool.name] = Tool(
            name, tool.description, schema, side_effect=not tool.read_only, idempotent=tool.idempotent
        )
    return fitted


def _fault(tool: McpTool) -> str | None:
    if not 1 <= len(tool.name) <= _LONGEST_MCP_NAME:
        return f"Its name must be text of 1 to {_LONGEST_MCP_NAME} characters."
    if not isinstance(tool.input_schema, dict):
        return "Its inputSchema must be a JSON object."
    if deeper_than(tool.input_schema, settings.LIMITS.json_depth):
        return f"Its inputSchema is nested too deeply: {settings.LIMITS.describe('json_depth')}."
    if tool.fault:
        return tool.fault[:500]
    fault = schema_error(tool.input_schema)
    return f"Its inputSchema {fault[:500]}" if fault else None


def _plain(prefix: str, mcp_name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", prefix + mcp_name)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def _distinct(name: str, mcp_name: str) -> str:
    """The ending follows from the server's name for the tool alone, so it is the same at every listing."""
    ending = f"_{hashlib.blake2b(mcp_name.encode(), digest_size=3).hexdigest()}"
    return name[: _LONGEST_NAME - len(ending)] + ending
