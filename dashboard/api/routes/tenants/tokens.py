"""Routes that make tokens for browsers, and that list the origins from which browsers may use them."""

from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Router
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import WithEtag
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.runs.actions import for_tokens
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.keys import origins

router = Router(tags=["tokens"])


class CreatedToken(ResponseSchema):
    token: Annotated[str, Field(description="The secret, for the browser to send as `Authorization: Bearer TOKEN`.")]
    user: str
    agent_ids: list[int]
    expires_at: datetime


class ShownCors(ResponseSchema, WithEtag):
    origins: list[str]


@router.post("/tokens", response={201: CreatedToken})
@idempotent
def create_token(request: Request, body: for_tokens.NewToken) -> CreatedToken:
    """Makes a short-lived token that reaches only this user's conversations with these agents."""
    row, secret = for_tokens.create_token(request.auth, body)
    return CreatedToken(token=secret, user=row.user, agent_ids=row.agent_ids, expires_at=row.expires_at)


@router.get("/cors", response=Data[ShownCors])
def get_cors(request: Request) -> Data[ShownCors]:
    return Data(data=ShownCors(origins=origins.list_origins(request.auth)))


@router.put("/cors", response=Data[ShownCors])
def update_cors(
    request: Request, body: Body[Annotated[dict[str, Any], documented_as(origins.Cors)]]
) -> Data[ShownCors]:
    """Replaces the list of origins whose pages may use the tenant's tokens."""
    return Data(data=ShownCors(origins=origins.update_origins(request.auth, body)))
