"""MCP servers."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from agents import mcp_servers, models
from agents.mcp_schema import WrittenServer
from agents.mcp_servers import Draft
from dashboard.api.idempotency import ticket_for
from dashboard.api.paging import OptionalPaging, Page, paginate
from dashboard.api.replies import Data, Deleted, Shown, Stamped
from dashboard.api.requests import Request, documented_as, partial
from handrail.wire import McpTool
from runs.engine.tools.registry import BUILTINS
from runs.tasks.probes import list_mcp_tools
from tenants import receipts
from tenants.models import Receipt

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
    listed_at: datetime
    tools: list[McpServerTool]
    skipped: Annotated[list[SkippedTool], Field(description="Listed by the server, and not in the catalogue.")]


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
def update_mcp_server(request: Request, id: int, body: Body[_Change]) -> Data[McpServer]:
    """Changes only the keys given, and lists its tools again."""
    return _save(request, lambda: mcp_servers.draft_change(request.auth, id, body), None)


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

    @functools.cache
    def listing() -> tuple[Draft, list[McpTool]]:
        draft = make_draft()
        return draft, list_mcp_tools(request.auth, draft)

    def store() -> Data[McpServer]:
        return Data(data=_show(mcp_servers.save_server(request.auth, *listing(), reserved=BUILTINS)))

    if ticket is None:
        return store()
    if not Receipt.objects.filter(id=ticket.id).exists():
        listing()
    return Data[McpServer].model_validate_json(receipts.once(request.auth, ticket, lambda: store().model_dump_json()))


def _show(server: models.McpServer) -> McpServer:
    listed = {"listed_at": server.listed_at, "tools": list(server.tools.all()), "skipped": server.skipped}
    return McpServer.model_validate(
        dict(Stamped.model_validate(server)) | dict(mcp_servers.as_written(server)) | listed
    )
