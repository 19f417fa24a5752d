"""The tools that a tenant's workers have declared. They share one set of names with its MCP servers' tools."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from agents.config import Config
from agents.config_cache import current_config
from agents.models import CatalogueTool
from agents.schemas import SchemaChecker
from handrail.wire import TOOL_NAME, Tool
from tenants import audit, hints
from tenants.models import Tenant
from tenants.refusals import Refusal
from tenants.roles import Actor


def remember_tools(actor: Actor, tools: Sequence[Tool], reserved: Collection[str]) -> None:
    """Store what a joining worker offers. Call it inside the join's transaction."""
    names: set[str] = set()
    for tool in tools:
        _check(tool, reserved, names)
        names.add(tool.name)
    if not tools:
        return
    # Also a join that changes nothing takes its turn, or an admin could forget a tool while its worker comes back.
    Tenant.objects.select_for_update(no_key=True).get(id=actor.tenant.id)
    config = current_config(actor.tenant.id)
    if taken := sorted(names & config.mcp_tools.keys()):
        server = config.mcp_tools[taken[0]].server.name
        raise Refusal(f"The tool name {taken[0]!r} belongs to the MCP server {server!r}. Give yours another.")
    known = config.tools
    whole = (replace(tool, input_schema={"type": "object", **tool.input_schema}) for tool in tools)
    if not (changed := [tool for tool in whole if known.get(tool.name) != tool]):
        return
    hints.config_changed(actor.tenant.id)
    for tool in changed:
        facts = {
            "side_effect": tool.side_effect,
            "idempotent": tool.idempotent,
            "requires_approval": tool.requires_approval,
        }
        CatalogueTool.objects.update_or_create(
            tenant=actor.tenant,
            name=tool.name,
            defaults={"description": tool.description, "input_schema": tool.input_schema, **facts},
        )
        audit.record(actor, "tool.declare", f"tool:{tool.name}", **facts)


def tighten_tool(config: Config, declared: Tool) -> None:
    """Have the catalogue ask for at least the care that a connected worker's version does. Needs a transaction."""
    if (known := config.tools.get(declared.name)) is None:
        return
    versions = (known, declared)
    stricter = {
        "side_effect": any(tool.side_effect for tool in versions),
        "idempotent": all(tool.idempotent or not tool.side_effect for tool in versions),
        "requires_approval": any(tool.requires_approval for tool in versions),
    }
    if replace(known, **stricter) != known:
        hints.config_changed(config.tenant_id)
        CatalogueTool.objects.filter(tenant=config.tenant_id, name=declared.name).update(**stricter)


def schema_fault(schema: dict[str, Any]) -> str | None:
    """Why no call could be checked against it, as the end of a sentence."""
    if schema.get("type", "object") != "object":
        return "must have the type 'object'."
    try:
        SchemaChecker(schema)
    except ValueError as error:
        return f"is no valid JSON Schema: {error}"
    return None


def _check(tool: Tool, reserved: Collection[str], seen: Collection[str]) -> None:
    if not re.fullmatch(TOOL_NAME, tool.name):
        raise Refusal(f"The tool name {tool.name[:100]!r} must match {TOOL_NAME}, which every provider accepts.")
    if tool.name in reserved:
        raise Refusal(f"The tool name {tool.name!r} belongs to a built-in tool. Give yours another.")
    if tool.name in seen:
        raise Refusal(f"The tool {tool.name!r} is declared twice.")
    if fault := schema_fault(tool.input_schema):
        raise Refusal(f"The input_schema of the tool {tool.name!r} {fault}")
