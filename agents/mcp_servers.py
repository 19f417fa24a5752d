"""A tenant's MCP servers.

A change is drafted, the server is asked for its tools, and only then is anything saved. So no transaction waits on the
network, and a server that doesn't answer leaves everything as it was.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from handrail.wire import McpTool
from handrail_server.agents.catalogue import require_room
from handrail_server.agents.mcp_schema import WrittenServer, read_server
from handrail_server.agents.mcp_tools import Fitted, Screened, fit, screen
from handrail_server.agents.models import CatalogueTool, McpServer
from handrail_server.tenants import audit, hints, vault
from handrail_server.tenants.lookup import find
from handrail_server.tenants.models import Credential
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.strict import changed_keys

_CLASHES_NAMED = 5


@dataclass(frozen=True)
class Draft:
    """A server as it would be saved. Its credential may be sent to its URL."""

    written: WrittenServer
    sealed_secret: str | None = field(repr=False)
    id: int | None = None
    before: WrittenServer | None = None

    @property
    def target(self) -> str:
        return f"mcp_server:{self.id or 'new'}"


def draft_new(actor: Actor, data: dict[str, Any]) -> Draft:
    actor.require(Permission.ADMINISTER)
    written = read_server(data)
    credential = _check(actor, McpServer(), written)
    return Draft(written, credential.sealed_secret if credential else None)


def draft_change(actor: Actor, id: int, data: dict[str, Any]) -> Draft:
    """Change only the keys given. With none, it is a refresh."""
    actor.require(Permission.ADMINISTER)
    server = get_server(actor, id)
    before = as_written(server)
    written = read_server(data, before)
    credential = _check(actor, server, written)
    return Draft(written, credential.sealed_secret if credential else None, id, before)


def save_server(actor: Actor, draft: Draft, listed: Sequence[McpTool], reserved: Collection[str]) -> McpServer:
    """Store the server, and make the catalogue agree with what it listed."""
    actor.require(Permission.ADMINISTER)
    new, screened = draft.written, screen(listed)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        server = get_server(actor, draft.id) if draft.id else McpServer(tenant=actor.tenant)
        if draft.before and as_written(server) != draft.before:
            raise Conflict("The MCP server was changed while its tools were being listed. Try again.")
        if credential := _check(actor, server, new):
            vault.bind(actor, credential, new.origin, server)
        fitted = _fit(server, draft, screened, reserved)
        server.name, server.url, server.prefix, server.credential = new.name, new.url, new.prefix, credential
        server.auth_header, server.timeout_seconds = new.auth_header, new.timeout_seconds
        server.skipped, server.listed_at = fitted.unusable + fitted.clashes, timezone.now()
        server.save()
        tools = _replace_tools(server, fitted)
        changed = changed_keys(draft.before.model_dump(), new.model_dump()) if draft.before else []
        action = "create" if draft.before is None else "update" if changed else "refresh"
        # Of the URL only the origin: some servers keep a secret in the path or the query.
        details = new.model_dump(exclude={"url"}) | {"origin": new.origin, "changed": changed, "tools": tools}
        audit.record(actor, f"mcp_server.{action}", f"mcp_server:{server.id}", **details)
        return get_server(actor, server.id)


def delete_server(actor: Actor, id: int) -> None:
    """Its tools go with it, and calls that wait for them get an error."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        server = get_server(actor, id)
        audit.record(actor, "mcp_server.delete", f"mcp_server:{id}", name=server.name)
        server.delete()


def get_server(actor: Actor, id: int) -> McpServer:
    return find(list_servers(actor), actor.tenant, id, "MCP server")


def list_servers(actor: Actor) -> QuerySet[McpServer]:
    actor.require(Permission.INSPECT)
    tools = Prefetch("tools", CatalogueTool.objects.defer("description", "input_schema").order_by("name"))
    return McpServer.objects.filter(tenant=actor.tenant).select_related("credential").prefetch_related(tools)


def as_written(server: McpServer) -> WrittenServer:
    data = {column: getattr(server, column) for column in ("name", "url", "auth_header", "prefix", "timeout_seconds")}
    return WrittenServer.model_validate({**data, "credential": server.credential.name if server.credential else None})


def _check(actor: Actor, server: McpServer, new: WrittenServer) -> Credential | None:
    if McpServer.objects.filter(tenant=actor.tenant, name=new.name).exclude(id=server.id).exists():
        raise Invalid.field("name", f"an MCP server is already called '{new.name}'. Choose another name.")
    if new.credential is None:
        return None
    credential = vault.credential_named(actor.tenant, new.credential)
    vault.require_bindable(credential, new.origin, server)
    return credential


def _fit(server: McpServer, draft: Draft, screened: Screened, reserved: Collection[str]) -> Fitted:
    new, before = draft.written, draft.before
    shared = CatalogueTool.objects.filter(tenant=None).values_list("name", flat=True)
    owners = dict.fromkeys(reserved, "a built-in tool") | dict.fromkeys(shared, "a shared worker")
    settled: dict[str, str] = {}
    rows = CatalogueTool.objects.filter(tenant=server.tenant_id)
    for name, mcp_name, server_id, server_name in rows.values_list("name", "mcp_name", "server", "server__name"):
        if mcp_name is None:
            owners[name] = "a worker's tool"
        elif server_id != server.id:
            owners[name] = f"the MCP server '{server_name}'"
        elif new.prefix == server.prefix:
            settled[mcp_name] = name
    fitted = fit(screened, new.prefix, owners, settled)
    # Whoever is choosing the names can choose again. Later, one new tool must not hold up the rest of a refresh.
    if fitted.clashes and (before is None or (before.url, before.prefix) != (new.url, new.prefix)):
        named = " ".join(clash.reason for clash in fitted.clashes[:_CLASHES_NAMED])
        more = f" {rest} more are taken too." if (rest := len(fitted.clashes[_CLASHES_NAMED:])) else ""
        raise Invalid.field("prefix", f"{named}{more} Set a prefix that keeps this server's tools apart.")
    return fitted


def _replace_tools(server: McpServer, fitted: Fitted) -> dict[str, list[str]]:
    """Returns the names that were added, changed and removed."""
    stored = CatalogueTool.objects.filter(server=server)
    old = {row.name: _facts(row) for row in stored}
    require_room(server.tenant_id, fitted.tools.values(), removed=old)
    rows = [
        CatalogueTool(
            tenant_id=server.tenant_id,
            server=server,
            mcp_name=mcp_name,
            name=tool.name,
            description=tool.description,
            input_schema=tool.input_schema,
            side_effect=tool.side_effect,
            idempotent=tool.idempotent,
            requires_approval=False,
        )
        for mcp_name, tool in fitted.tools.items()
    ]
    new = {row.name: _facts(row) for row in rows}
    stored.delete()
    CatalogueTool.objects.bulk_create(rows)
    return {
        "added": sorted(new.keys() - old.keys()),
        "changed": sorted(name for name in new.keys() & old.keys() if new[name] != old[name]),
        "removed": sorted(old.keys() - new.keys()),
    }


def _facts(row: CatalogueTool) -> tuple[object, ...]:
    return row.mcp_name, row.description, row.input_schema, row.side_effect, row.idempotent
