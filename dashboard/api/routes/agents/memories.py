"""Routes for an agent's long-term memories."""

from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail_server.agents.memory import actions as memory_actions
from handrail_server.agents.memory.schema import WrittenMemory
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import Page, PageMeta, Paging, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import TimestampedSchema

router = Router(tags=["memories"])


class Memory(TimestampedSchema):
    title: str
    body: str
    tags: list[str]
    run_id: Annotated[int | None, Field(description="The run that wrote the memory.")]
    saved_by: Annotated[str | None, Field(description="Who added the memory, if no run did.")]
    updated_at: Annotated[datetime, Field(validation_alias="inserted_at", description="A memory never changes.")]


class Search(Paging):
    q: Annotated[str, Field(description="Text to search for, as `memory_recall` would.")] = ""


@router.get("/agents/{int:id}/memories", response=Page[Memory])
def list_memories(request: Request, id: int, search: Query[Search]) -> Page[Memory]:
    """Newest first. With `q`, the best matches come first."""
    if not search.q.strip():
        rows, meta = paginate(memory_actions.list_memories(request.auth, id), search, by="-id")
    elif search.cursor:
        raise Invalid.field("cursor", "can't go with q, whose matches come as one page. Raise limit instead.")
    else:
        rows, meta = (
            memory_actions.search_memories(request.auth, id, search.q, search.limit),
            PageMeta(next_cursor=None),
        )
    return Page(data=[Memory.model_validate(row) for row in rows], meta=meta)


@router.post("/agents/{int:id}/memories", response={201: Data[Memory]})
@idempotent
def add_memory(
    request: Request, id: int, body: Body[Annotated[dict[str, Any], documented_as(WrittenMemory)]]
) -> Data[Memory]:
    return Data(data=Memory.model_validate(memory_actions.add_memory(request.auth, id, body)))


@router.get("/agents/{int:id}/memories/{int:memory_id}", response=Data[Memory])
def get_memory(request: Request, id: int, memory_id: int) -> Data[Memory]:
    row = get_by_id(
        memory_actions.list_memories(request.auth, id), request.auth.tenant, memory_id, "memory of this agent"
    )
    return Data(data=Memory.model_validate(row))


@router.delete("/agents/{int:id}/memories/{int:memory_id}", response=Deleted)
def delete_memory(request: Request, id: int, memory_id: int) -> Deleted:
    memory_actions.delete_memory(request.auth, id, memory_id)
    return Deleted()
