"""An MCP server as an admin writes it.

JOINED: A tenant's MCP servers.

A change is drafted, the server is asked for its tools, and only then is anything saved. So no transaction waits on the
network, and a server that doesn't answer leaves everything as it was.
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
from handrail_server.tenants.base.schemas import Name, StrictSchema, changed_keys, merge_changes, parse
from handrail_server.tenants.models import Credential
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import credentials
from handrail_server.tenants.vault.schema import check_http_url, origin_of_url

_READ_ONLY = ("id", "inserted_at", "updated_at", "listed_at", "tools", "skipped")
_PROTOCOL_HEADERS = re.compile(
    r"host|connection|upgrade|expect|te|trailer|transfer-encoding|last-event-id|accept(-.*)?|(content|mcp|proxy)-.*",
    re.IGNORECASE,
)


def _url(text: str) -> str:
    url = check_http_url(text, example="https://tools.example.com/mcp")
    if "#" in url:
        raise ValueError("can't hold a fragment, which is never sent")
    return url


def _header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", text):
        raise ValueError("must be the name of an HTTP header, such as X-API-Key")
    if _PROTOCOL_HEADERS.fullmatch(text):
        raise ValueError("names a header that HTTP or MCP itself needs")
    return text


def _prefix(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_-]{0,31})?", text):
        raise ValueError("must be up to 32 ASCII letters, digits, _ and -, and begin with a letter or _, such as crm_")
    return text


class WrittenServer(StrictSchema):
    name: Name
    url: Annotated[str, AfterValidator(_url), Field(description="Its streamable HTTP endpoint.")]
    credential: Annotated[Name | None, Field(description="The name of a stored credential.")] = None
    auth_header: Annotated[str, AfterValidator(_header)] | None = Field(
        default=None, description="Carries the secret as it is. With none, the secret is a bearer token."
    )
    prefix: Annotated[str, AfterValidator(_prefix), Field(description="Goes before the name of each tool.")] = ""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600, description="For the whole of one call.")] = 60

    @property
    def origin(self) -> str:
        return origin_of_url(self.url)


def parse_server(data: Mapping[str, Any], current: WrittenServer | None = None) -> WrittenServer:
    """A new server from `data`, or `current` with the keys of `data` changed."""
    given = {key: value for key, value in data.items() if key not in _READ_ONLY}
    server = parse(WrittenServer, merge_changes(current, given) if current else given)
    if server.auth_header and not server.credential:
        raise Invalid.field("auth_header", "must be null without a credential, since it would carry nothing")
    return server


_CLASHES_NAMED = 5


@dataclass(frozen=True)
class ServerDraft:
    """A server as it would be saved. Its credential may be sent to its URL."""

    written: WrittenServer
    sealed_secret: str | None = field(repr=False)
    id: int | None = None
    before: WrittenServer | None = None

    @property
    def target(self) -> str:
        return f"mcp_server:{self.id or 'new'}"


def draft_new(actor: Actor, data: dict[str, Any]) -> ServerDraft:
    actor.require(Permission.ADMINISTER)
    written = parse_server(data)
    credential = _check(actor, McpServer(), written)
    return ServerDraft(written, credential.sealed_secret if credential else None)


def draft_change(actor: Actor, id: int, data: dict[str, Any]) -> ServerDraft:
    """Change only the keys given. With none, it is a refresh."""
    actor.require(Permission.ADMINISTER)
    server = get_server(actor, id)
    before = as_written(server)
    written = parse_server(data, before)
    credential = _check(actor, server, written)
    return ServerDraft(written, credential.sealed_secret if credential else None, id, before)


def save_server(actor: Actor, draft: ServerDraft, listed: Sequence[McpTool], reserved: Collection[str]) -> McpServer:
    """Store the server, and make the catalogue agree with what it listed."""
    actor.require(Permission.ADMINISTER)
    new, screened = draft.written, check_tools(listed)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        server = get_server(actor, draft.id) if draft.id else McpServer(tenant=actor.tenant)
        if draft.before and as_written(server) != draft.before:
            raise Conflict("The MCP server was changed while its tools were being listed. Try again.")
        if credential := _check(actor, server, new):
            credentials.bind_to_origin(actor, credential, new.origin, server)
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


def _check(actor: Actor, server: McpServer, new: WrittenServer) -> Credential | None:
    if McpServer.objects.filter(tenant=actor.tenant, name=new.name).exclude(id=server.id).exists():
        raise Invalid.field("name", f"an MCP server is already called '{new.name}'. Choose another name.")
    if new.credential is None:
        return None
    credential = credentials.get_credential_by_name(actor.tenant, new.credential)
    credentials.require_bindable(credential, new.origin, server)
    return credential


def _fit(server: McpServer, draft: ServerDraft, screened: CheckedTools, reserved: Collection[str]) -> NamedTools:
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
    fitted = assign_names(screened, new.prefix, owners, settled)
    # Whoever is choosing the names can choose again. Later, one new tool must not hold up the rest of a refresh.
    if fitted.clashes and (before is None or (before.url, before.prefix) != (new.url, new.prefix)):
        named = " ".join(clash.reason for clash in fitted.clashes[:_CLASHES_NAMED])
        more = f" {rest} more are taken too." if (rest := len(fitted.clashes[_CLASHES_NAMED:])) else ""
        raise Invalid.field("prefix", f"{named}{more} Set a prefix that keeps this server's tools apart.")
    return fitted


def _replace_tools(server: McpServer, fitted: NamedTools) -> dict[str, list[str]]:
    """Returns the names that were added, changed and removed."""
    stored = CatalogueTool.objects.filter(server=server)
    old = {row.name: _facts(row) for row in stored}
    require_capacity(server.tenant_id, fitted.tools.values(), removed=old)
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
