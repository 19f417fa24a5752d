"""Adding, changing, refreshing and deleting a tenant's MCP servers.

A change has three steps. `draft_new` or `draft_change` validates it. The caller then asks the server for its tools.
Finally `save_server` stores the server and the tools. So no transaction waits on the network, and nothing changes if
the server doesn't answer.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from django.db import transaction
from django.db.models import Prefetch, QuerySet
from django.utils import timezone
from pydantic import AfterValidator, Field

from handrail.wire import McpTool
from handrail_server.agents.models import CatalogueTool, McpServer
from handrail_server.agents.tools.catalogue import require_capacity
from handrail_server.agents.tools.mcp_tools import CheckedTools, NamedTools, assign_names, check_tools
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import Name, StrictSchema, changed_keys, parse_changes
from handrail_server.tenants.models import Credential, Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import credentials
from handrail_server.tenants.vault.schema import check_http_url, origin_of_url

_READ_ONLY = ("id", "inserted_at", "updated_at", "listed_at", "tools", "skipped")
_MAX_CLASHES_SHOWN = 5
_PROTOCOL_HEADERS = re.compile(
    r"host|connection|upgrade|expect|te|trailer|transfer-encoding|last-event-id|accept(-.*)?|(content|mcp|proxy)-.*",
    re.IGNORECASE,
)


def _check_url(text: str) -> str:
    url = check_http_url(text, example="https://tools.example.com/mcp")
    if "#" in url:
        raise ValueError("can't hold a fragment, which is never sent")
    return url


def _check_header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", text):
        raise ValueError("must be the name of an HTTP header, such as X-API-Key")
    if _PROTOCOL_HEADERS.fullmatch(text):
        raise ValueError("names a header that HTTP or MCP itself needs")
    return text


def _check_prefix(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_-]{0,31})?", text):
        raise ValueError("must be up to 32 ASCII letters, digits, _ and -, and begin with a letter or _, such as crm_")
    return text


class WrittenServer(StrictSchema):
    name: Name
    url: Annotated[str, AfterValidator(_check_url), Field(description="The server's streamable HTTP endpoint.")]
    credential: Annotated[Name | None, Field(description="The name of a stored credential.")] = None
    auth_header: Annotated[str, AfterValidator(_check_header)] | None = Field(
        default=None, description="The header that holds the secret. If null, the secret is sent as a bearer token."
    )
    prefix: Annotated[
        str, AfterValidator(_check_prefix), Field(description="Text to put before the name of each tool.")
    ] = ""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600, description="The time limit for one whole call.")] = 60

    @property
    def origin(self) -> str:
        return origin_of_url(self.url)


def parse_server(data: Mapping[str, Any], current: WrittenServer | None = None) -> WrittenServer:
    """Validates `data` as a new server or, if `current` is given, as changes to that server. Raises Invalid."""
    server = parse_changes(WrittenServer, data, current, _READ_ONLY)
    if server.auth_header and not server.credential:
        raise Invalid.field("auth_header", "must be left out without a credential, since it would carry nothing")
    return server


@dataclass(frozen=True)
class ServerDraft:
    """A validated change that is not saved yet. Its credential has been checked, and may be sent to its URL."""

    written: WrittenServer
    sealed_secret: str | None = field(repr=False)
    id: int | None = None
    before: WrittenServer | None = None
    """The stored server when the draft was made. None for a new server."""

    @property
    def target(self) -> str:
        """The server as the audit log names it."""
        return f"mcp_server:{self.id or 'new'}"


def draft_new(actor: Actor, data: dict[str, Any]) -> ServerDraft:
    actor.require(Permission.ADMINISTER)
    written = parse_server(data)
    credential = _check_name_and_credential(actor, McpServer(), written)
    return ServerDraft(written, credential.sealed_secret if credential else None)


def draft_change(actor: Actor, id: int, data: dict[str, Any]) -> ServerDraft:
    """Drafts a change of only the given keys. With no keys, saving the draft just refreshes the tools."""
    actor.require(Permission.ADMINISTER)
    server = get_server(actor, id)
    before = as_written(server)
    written = parse_server(data, before)
    credential = _check_name_and_credential(actor, server, written)
    return ServerDraft(written, credential.sealed_secret if credential else None, id, before)


def save_server(actor: Actor, draft: ServerDraft, listed: Sequence[McpTool], reserved: Collection[str]) -> McpServer:
    """Stores the server, and replaces its tools in the catalogue with those that it listed.

    `reserved` holds the names of the built-in tools.
    """
    actor.require(Permission.ADMINISTER)
    new, checked = draft.written, check_tools(listed)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        server = get_server(actor, draft.id) if draft.id else McpServer(tenant=actor.tenant)
        if draft.before and as_written(server) != draft.before:
            raise Conflict("The MCP server was changed while its tools were being listed. Try again.")
        if credential := _check_name_and_credential(actor, server, new):
            credentials.bind_to_origin(actor, credential, new.origin, server)
        named = _name_tools(server, draft, checked, reserved)
        server.name, server.url, server.prefix, server.credential = new.name, new.url, new.prefix, credential
        server.auth_header, server.timeout_seconds = new.auth_header, new.timeout_seconds
        server.skipped, server.listed_at = named.unusable + named.clashes, timezone.now()
        server.save()
        tools = _replace_tools(server, named)
        changed = changed_keys(draft.before.model_dump(), new.model_dump()) if draft.before else []
        action = "create" if draft.before is None else "update" if changed else "refresh"
        # Only the URL's origin is audited, because some servers have a secret in the path or the query.
        details = new.model_dump(exclude={"url"}) | {"origin": new.origin, "changed": changed, "tools": tools}
        if draft.before and changed:
            details |= audit.change_details(draft.before.model_dump(), new.model_dump())
        audit.record(actor, f"mcp_server.{action}", f"mcp_server:{server.id}", **details)
        return get_server(actor, server.id)


def delete_server(actor: Actor, id: int) -> None:
    """Deletes the server and its tools. Calls that are waiting for those tools get an error."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        server = get_server(actor, id)
        audit.record(actor, "mcp_server.delete", f"mcp_server:{id}", name=server.name)
        server.delete()


def get_server(actor: Actor, id: int) -> McpServer:
    return get_by_id(list_servers(actor), actor.tenant, id, "MCP server")


def list_servers(actor: Actor) -> QuerySet[McpServer]:
    actor.require(Permission.INSPECT)
    tools = Prefetch("tools", CatalogueTool.objects.defer("description", "input_schema").order_by("name"))
    return McpServer.objects.filter(tenant=actor.tenant).select_related("credential").prefetch_related(tools)


def as_written(server: McpServer) -> WrittenServer:
    data = {column: getattr(server, column) for column in ("name", "url", "auth_header", "prefix", "timeout_seconds")}
    return WrittenServer.model_validate({**data, "credential": server.credential.name if server.credential else None})


def require_unused_name(tenant: Tenant, name: str, id: int | None) -> None:
    """Raises Invalid if a server other than the one with this id has the name."""
    if McpServer.objects.filter(tenant=tenant, name=name).exclude(id=id or 0).exists():
        raise Invalid.field("name", f"an MCP server is already called '{name}'. Choose another name.")


def _check_name_and_credential(actor: Actor, server: McpServer, new: WrittenServer) -> Credential | None:
    """Returns the server's credential, if it has one."""
    require_unused_name(actor.tenant, new.name, server.id)
    if new.credential is None:
        return None
    credential = credentials.get_credential_by_name(actor.tenant, new.credential)
    credentials.require_bindable(credential, new.origin, server)
    return credential


def _name_tools(server: McpServer, draft: ServerDraft, checked: CheckedTools, reserved: Collection[str]) -> NamedTools:
    new, before = draft.written, draft.before
    shared = CatalogueTool.objects.filter(tenant=None).values_list("name", flat=True)
    owners = dict.fromkeys(reserved, "a built-in tool") | dict.fromkeys(shared, "a shared worker")
    earlier_names: dict[str, str] = {}
    rows = CatalogueTool.objects.filter(tenant=server.tenant_id)
    for name, mcp_name, server_id, server_name in rows.values_list("name", "mcp_name", "server", "server__name"):
        if mcp_name is None:
            owners[name] = "a worker's tool"
        elif server_id != server.id:
            owners[name] = f"the MCP server '{server_name}'"
        elif new.prefix == server.prefix:
            earlier_names[mcp_name] = name
    named = assign_names(checked, new.prefix, owners, earlier_names)
    # A clash is an error when the admin is setting the URL or the prefix. On a refresh, the tool is just skipped.
    if named.clashes and (before is None or (before.url, before.prefix) != (new.url, new.prefix)):
        reasons = " ".join(clash.reason for clash in named.clashes[:_MAX_CLASHES_SHOWN])
        more = f" {rest} more are taken too." if (rest := len(named.clashes[_MAX_CLASHES_SHOWN:])) else ""
        raise Invalid.field("prefix", f"{reasons}{more} Set a prefix that keeps this server's tools apart.")
    return named


def _replace_tools(server: McpServer, named: NamedTools) -> dict[str, list[str]]:
    """Replaces the server's rows in the catalogue. Returns the names that were added, changed and removed."""
    stored = CatalogueTool.objects.filter(server=server)
    old = {row.name: _compared_fields(row) for row in stored}
    require_capacity(server.tenant_id, named.tools.values(), removed=old)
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
        for mcp_name, tool in named.tools.items()
    ]
    new = {row.name: _compared_fields(row) for row in rows}
    stored.delete()
    CatalogueTool.objects.bulk_create(rows)
    return {
        "added": sorted(new.keys() - old.keys()),
        "changed": sorted(name for name in new.keys() & old.keys() if new[name] != old[name]),
        "removed": sorted(old.keys() - new.keys()),
    }


def _compared_fields(row: CatalogueTool) -> tuple[object, ...]:
    return row.mcp_name, row.description, row.input_schema, row.side_effect, row.idempotent
