"""The tools that workers have declared. A tenant's share one set of names with MCP servers' and shared workers'."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from agents import installation
from agents.config import Config
from agents.config_cache import current_config, current_installation
from agents.models import CatalogueTool
from agents.schemas import SchemaChecker
from handrail.wire import TOOL_NAME, Tool
from tenants import audit, hints
from tenants.models import Tenant
from tenants.refusals import Refusal
from tenants.roles import Actor


def remember_tools(actor: Actor, tools: Sequence[Tool], reserved: Collection[str]) -> None:
    """Store what a tenant's joining worker offers. Call it inside the join's transaction."""
    if not (names := _checked_names(tools, reserved)):
        return
    # Also a join that changes nothing takes its turn, or an admin could forget a tool while its worker comes back.
    hints.lock_config(actor.tenant.id)
    config = current_config(actor.tenant.id)
    if taken := sorted(names & config.mcp_tools.keys()):
        server = config.mcp_tools[taken[0]].server.name
        raise Refusal(f"The tool name {taken[0]!r} belongs to the MCP server {server!r}. Give yours another.")
    if shared := names & config.installation.tools.keys():
        # A worker that had the name first may still join, or the owner's new tool would take all of its others down.
        had = CatalogueTool.objects.filter(tenant=actor.tenant, name__in=shared).values_list("name", flat=True)
        if taken := sorted(shared.difference(had)):
            raise Refusal(f"The tool name {taken[0]!r} belongs to a shared worker. Give yours another.")
    if changed := _changed([tool for tool in tools if tool.name not in shared], config.tools):
        hints.config_changed(actor.tenant.id)
    for tool in changed:
        audit.record(actor, "tool.declare", f"tool:{tool.name}", **_store(actor.tenant, tool))


def remember_shared_tools(by: str, tools: Sequence[Tool], reserved: Collection[str]) -> None:
    """The same for a shared worker, whose tools every tenant is offered."""
    _checked_names(tools, reserved)
    installation.lock()
    if changed := _changed(tools, current_installation().tools):
        installation.changed()
    for tool in changed:
        audit.record_for_installation(by, "tool.declare", f"tool:{tool.name}", **_store(None, tool))


def tighten_tool(config: Config, declared: Tool) -> None:
    """Have the catalogue ask for at least the care that a connected worker's version does. Needs a transaction."""
    if (known := config.tools.get(declared.name)) is None:
        return
    versions = (known, declared)
    stricter = {
        "side_effect": any(tool.side_effect for tool in versions),
        "idempotent": all(tool.idempotent for tool in versions),
        "requires_approval": any(tool.requires_approval for tool in versions),
    }
    if replace(known, **stricter) == known:
        return
    if is_shared := declared.name in config.installation.tools:
        installation.changed()
    else:
        hints.config_changed(config.tenant_id)
    CatalogueTool.objects.filter(tenant=None if is_shared else config.tenant_id, name=declared.name).update(**stricter)


def schema_fault(schema: dict[str, Any]) -> str | None:
    """Why no call could be checked against it, as the end of a sentence."""
    if schema.get("type", "object") != "object":
        return "must have the type 'object'."
    try:
        SchemaChecker(schema)
    except ValueError as error:
        return f"is no valid JSON Schema: {error}"
    return None


def _changed(tools: Sequence[Tool], known: Mapping[str, Tool]) -> list[Tool]:
    whole = (replace(tool, input_schema={"type": "object", **tool.input_schema}) for tool in tools)
    return [tool for tool in whole if known.get(tool.name) != tool]


def _store(tenant: Tenant | None, tool: Tool) -> dict[str, bool]:
    """Returns what the audit log says of it."""
    facts = {name: getattr(tool, name) for name in ("side_effect", "idempotent", "requires_approval")}
    described = {"description": tool.description, "input_schema": tool.input_schema}
    CatalogueTool.objects.update_or_create(tenant=tenant, name=tool.name, defaults=described | facts)
    return facts


def _checked_names(tools: Sequence[Tool], reserved: Collection[str]) -> set[str]:
    names: set[str] = set()
    for tool in tools:
        _check(tool, reserved, names)
        names.add(tool.name)
    return names


def _check(tool: Tool, reserved: Collection[str], seen: Collection[str]) -> None:
    if not re.fullmatch(TOOL_NAME, tool.name):
        raise Refusal(f"The tool name {tool.name[:100]!r} must match {TOOL_NAME}, which every provider accepts.")
    if tool.name in reserved:
        raise Refusal(f"The tool name {tool.name!r} belongs to a built-in tool. Give yours another.")
    if tool.name in seen:
        raise Refusal(f"The tool {tool.name!r} is declared twice.")
    if fault := schema_fault(tool.input_schema):
        raise Refusal(f"The input_schema of the tool {tool.name!r} {fault}")
