"""MCP servers."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail_server.agents import mcp_servers, models
from handrail_server.agents.mcp_schema import WrittenServer
from handrail_server.agents.mcp_servers import Draft
from handrail_server.dashboard.api.idempotency import ticket_for
from handrail_server.dashboard.api.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.preconditions import checks_preconditions, if_unchanged
from handrail_server.dashboard.api.replies import READ_ONLY, Data, Deleted
from handrail_server.dashboard.api.requests import Request, documented_as, partial
from handrail_server.tenants import receipts
from handrail_server.tenants.shown import Shown, Stamped
from handrail_server.workers.mcp_listing import list_and_save, list_and_save_once

router = Router(tags=["tools"])


class McpServerTool(Shown):
    name: Annotated[str, Field(description="What agents and policies call it.")]
    mcp_name: Annotated[str, Field(description="What its server calls it.")]
    side_effect: bool
    idempotent: bool


class SkippedTool(Shown):
    mcp_name: str
    reason: str


class McpServer(Stamped):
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
_Change = Annotated[dict[str, Any], documented_as(partial(WrittenServer))]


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


def _save(request: Request, make_draft: Callable[[], Draft], ticket: receipts.Ticket | None) -> Data[McpServer]:
    """`idempotent` won't do: it holds a transaction around the whole route, and the listing must come before that."""
    if ticket is None:
        return Data(data=_show(list_and_save(request.auth, make_draft())))
    reply = list_and_save_once(request.auth, make_draft, ticket, lambda row: Data(data=_show(row)).model_dump_json())
    return Data[McpServer].model_validate_json(reply)


def _show(server: models.McpServer) -> McpServer:
    listed = {"listed_at": server.listed_at, "tools": list(server.tools.all()), "skipped": server.skipped}
    return McpServer.model_validate(
        dict(Stamped.model_validate(server)) | dict(mcp_servers.as_written(server)) | listed
    )
