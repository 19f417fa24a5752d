"""Routes for the MCP servers whose tools a tenant's agents can call."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail.wire import McpTool
from handrail_server.agents import models
from handrail_server.agents.tools import mcp_servers
from handrail_server.agents.tools.mcp_servers import ServerDraft, WrittenServer
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import checks_preconditions, if_unchanged
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of, prepare_and_respond_once
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import READ_ONLY, Data, Deleted
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.tasks.probes import list_mcp_tools
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema

router = Router(tags=["tools"])


class McpServerTool(ResponseSchema):
    name: Annotated[str, Field(description="The tool's name in agents and policies.")]
    mcp_name: Annotated[str, Field(description="The tool's name on its MCP server.")]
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
        list[SkippedTool], Field(description="Tools that the server lists but the catalogue leaves out."), READ_ONLY
    ]


_New = Annotated[dict[str, Any], documented_as(WrittenServer)]
_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenServer))]


@router.get("/mcp-servers", response=Page[McpServer])
def list_mcp_servers(request: Request, paging: Query[OptionalPaging]) -> Page[McpServer]:
    rows, meta = paginate(mcp_servers.list_servers(request.auth), paging)
    return Page(data=[_serialize(row) for row in rows], meta=meta)


@router.post("/mcp-servers", response={201: Data[McpServer]})
def create_mcp_server(request: Request, body: Body[_New]) -> Data[McpServer]:
    """Lists the server's tools first. If that fails, or their names are taken, returns 422 and stores nothing."""
    return _save(request, lambda: mcp_servers.draft_new(request.auth, body), idempotency_key_of(request))


@router.get("/mcp-servers/{int:id}", response=Data[McpServer])
def get_mcp_server(request: Request, id: int) -> Data[McpServer]:
    return Data(data=_serialize(mcp_servers.get_server(request.auth, id)))


@router.put("/mcp-servers/{int:id}", response=Data[McpServer])
@checks_preconditions
def update_mcp_server(request: Request, id: int, body: Body[_Change]) -> Data[McpServer]:
    """Changes only the keys that the body has. Then lists the server's tools again."""
    with if_unchanged(request, lambda: get_mcp_server(request, id).data, body):
        draft = mcp_servers.draft_change(request.auth, id, body)
    # The draft records the version that it is based on. It is not saved if the server is edited during the listing.
    return _save(request, lambda: draft, None)


@router.delete("/mcp-servers/{int:id}", response=Deleted)
def delete_mcp_server(request: Request, id: int) -> Deleted:
    """The server's tools leave the catalogue, and calls that are waiting for them get an error."""
    mcp_servers.delete_server(request.auth, id)
    return Deleted()


@router.post("/mcp-servers/{int:id}/refresh", response=Data[McpServer])
def refresh_mcp_server(request: Request, id: int) -> Data[McpServer]:
    """Lists the server's tools again. If that fails, returns 422 and leaves the catalogue unchanged."""
    return _save(request, lambda: mcp_servers.draft_change(request.auth, id, {}), idempotency_key_of(request))


def _save(
    request: Request, make_draft: Callable[[], ServerDraft], key: idempotency.IdempotencyKey | None
) -> Data[McpServer]:
    """A repeat does not call `make_draft`, which would fail because the first request has taken the server's name."""

    def list_tools() -> tuple[ServerDraft, list[McpTool]]:
        return (draft := make_draft()), list_mcp_tools(request.auth, draft)

    def save(listed: tuple[ServerDraft, list[McpTool]]) -> Data[McpServer]:
        return Data(data=_serialize(mcp_servers.save_server(request.auth, *listed, reserved=BUILTINS)))

    return prepare_and_respond_once(request.auth, key, Data[McpServer], list_tools, save)


def _serialize(server: models.McpServer) -> McpServer:
    listed = {"listed_at": server.listed_at, "tools": list(server.tools.all()), "skipped": server.skipped}
    return McpServer.model_validate(
        dict(TimestampedSchema.model_validate(server)) | dict(mcp_servers.as_written(server)) | listed
    )
