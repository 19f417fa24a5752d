"""MCP servers."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail_server.agents import models
from handrail_server.agents.tools import mcp_servers
from handrail_server.agents.tools.mcp_servers import ServerDraft, WrittenServer
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import checks_preconditions, if_unchanged
from handrail_server.dashboard.api.conventions.idempotency import ticket_for
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import READ_ONLY, Data, Deleted
from handrail_server.runs.tasks.probes import list_and_save_mcp_server, list_and_save_mcp_server_once
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema

router = Router(tags=["tools"])


class McpServerTool(ResponseSchema):
    name: Annotated[str, Field(description="What agents and policies call it.")]
    mcp_name: Annotated[str, Field(description="What its server calls it.")]
    side_effect: bool
    idempotent: bool


class SkippedTool(ResponseSchema):
    mcp_name: str
    reason: str


class McpServer(TimestampedSchema):
    name: str
    url: str
    credential: str | None
    auth_header: str | None
    prefix: str
    timeout_seconds: float
    listed_at: Annotated[datetime, READ_ONLY]
    tools: Annotated[list[McpServerTool], READ_ONLY]
    skipped: Annotated[
        list[SkippedTool], Field(description="Listed by the server, and not in the catalogue."), READ_ONLY
    ]


_New = Annotated[dict[str, Any], documented_as(WrittenServer)]
_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenServer))]


@router.get("/mcp-servers", response=Page[McpServer])
def list_mcp_servers(request: Request, paging: Query[OptionalPaging]) -> Page[McpServer]:
    rows, meta = paginate(mcp_servers.list_servers(request.auth), paging)
    return Page(data=[_show(row) for row in rows], meta=meta)


@router.post("/mcp-servers", response={201: Data[McpServer]})
def create_mcp_server(request: Request, body: Body[_New]) -> Data[McpServer]:
    """Lists its tools first. If that fails, or their names are taken, it is 422 and nothing is stored."""
    return _save(request, lambda: mcp_servers.draft_new(request.auth, body), ticket_for(request))


@router.get("/mcp-servers/{int:id}", response=Data[McpServer])
def get_mcp_server(request: Request, id: int) -> Data[McpServer]:
    return Data(data=_show(mcp_servers.get_server(request.auth, id)))


@router.put("/mcp-servers/{int:id}", response=Data[McpServer])
@checks_preconditions
def update_mcp_server(request: Request, id: int, body: Body[_Change]) -> Data[McpServer]:
    """Changes only the keys given, and lists its tools again."""
    with if_unchanged(request, lambda: get_mcp_server(request, id).data, body):
        draft = mcp_servers.draft_change(request.auth, id, body)
    # The draft remembers what it began from, and is not saved if that changes during the listing.
    return _save(request, lambda: draft, None)


@router.delete("/mcp-servers/{int:id}", response=Deleted)
def delete_mcp_server(request: Request, id: int) -> Deleted:
    """Its tools leave the catalogue, and calls that wait for them get an error."""
    mcp_servers.delete_server(request.auth, id)
    return Deleted()


@router.post("/mcp-servers/{int:id}/refresh", response=Data[McpServer])
def refresh_mcp_server(request: Request, id: int) -> Data[McpServer]:
    """Lists its tools again. If that fails, it is 422 and the catalogue stays as it was."""
    return _save(request, lambda: mcp_servers.draft_change(request.auth, id, {}), ticket_for(request))


def _save(
    request: Request, make_draft: Callable[[], ServerDraft], idempotency_key: idempotency.IdempotencyKey | None
) -> Data[McpServer]:
    """`idempotent` won't do: it holds a transaction around the whole route, and the listing must come before that."""
    if idempotency_key is None:
        return Data(data=_show(list_and_save_mcp_server(request.auth, make_draft())))
    reply = list_and_save_mcp_server_once(
        request.auth, make_draft, idempotency_key, lambda row: Data(data=_show(row)).model_dump_json()
    )
    return Data[McpServer].model_validate_json(reply)


def _show(server: models.McpServer) -> McpServer:
    listed = {"listed_at": server.listed_at, "tools": list(server.tools.all()), "skipped": server.skipped}
    return McpServer.model_validate(
        dict(TimestampedSchema.model_validate(server)) | dict(mcp_servers.as_written(server)) | listed
    )
