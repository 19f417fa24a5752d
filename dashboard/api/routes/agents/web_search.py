"""Routes for the search engine that the `web_search` tool uses."""

from typing import Annotated, Any

from ninja import Body, Router

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.tenants import models
from handrail_server.tenants.base.schemas import TimestampedSchema
from handrail_server.tenants.vault import web_search

router = Router(tags=["search"])


class SearchEndpoint(TimestampedSchema):
    provider: str
    url: str
    credential: str | None


_Written = Annotated[dict[str, Any], documented_as(web_search.WrittenSearch)]


@router.get("/search", response=Data[SearchEndpoint | None])
def get_search(request: Request) -> Data[SearchEndpoint | None]:
    """`data` is null if no endpoint is set."""
    endpoint = web_search.get_search(request.auth)
    return Data(data=_serialize(endpoint) if endpoint else None)


@router.put("/search", response=Data[SearchEndpoint])
def save_search(request: Request, body: Body[_Written]) -> Data[SearchEndpoint]:
    """Replaces the whole endpoint. Keys that the body lacks are not kept."""
    return Data(data=_serialize(web_search.save_search(request.auth, body)))


@router.delete("/search", response=Deleted)
def delete_search(request: Request) -> Deleted:
    """Agents are no longer offered `web_search`."""
    web_search.delete_search(request.auth)
    return Deleted()


def _serialize(endpoint: models.SearchEndpoint) -> SearchEndpoint:
    credential = endpoint.credential.name if endpoint.credential else None
    written = {"provider": endpoint.provider, "url": endpoint.url, "credential": credential}
    return SearchEndpoint.model_validate(dict(TimestampedSchema.model_validate(endpoint)) | written)
