"""Routes for a tenant's API keys."""

from datetime import datetime
from typing import Annotated

from ninja import Query, Router
from pydantic import Field

from handrail_server.agents import keys
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.tenants.base.schemas import TimestampedSchema
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.roles import Permission

router = Router(tags=["keys"])


class Key(TimestampedSchema):
    name: str
    role: Annotated[str, Field(description="viewer, operator, admin, client, worker, ci or owner.")]
    agent_id: Annotated[int | None, Field(description="The agent that the key is bound to, if any.")]
    last_four: str
    created_by: Annotated[
        str | None,
        Field(description="Who created it, directly or through other keys. Null if it traces back to `handrail key`."),
    ]
    revoked_at: datetime | None


class CreatedKey(Key):
    key: Annotated[str, Field(description="The secret. Only its hash is stored, so save it now.")]


@router.get("/keys", response=Page[Key])
def list_keys(request: Request, paging: Query[OptionalPaging]) -> Page[Key]:
    rows, meta = paginate(api_keys.list_keys(request.auth), paging)
    return Page(data=[Key.model_validate(row) for row in rows], meta=meta)


@router.post("/keys", response={201: Data[CreatedKey]})
@idempotent
def create_key(request: Request, body: api_keys.NewKey) -> Data[CreatedKey]:
    row, secret = keys.create_key(request.auth, body.name, body.role, body.agent)
    return Data(data=CreatedKey(**dict(Key.model_validate(row)), key=secret))


@router.get("/keys/{int:id}", response=Data[Key])
def get_key(request: Request, id: int) -> Data[Key]:
    request.auth.require(Permission.INSPECT)
    return Data(data=Key.model_validate(api_keys.get_key(request.auth.tenant, id)))


@router.delete("/keys/{int:id}", response=Data[Key])
def revoke_key(request: Request, id: int) -> Data[Key]:
    """The key stops working at once. It stays in the list, because the audit log refers to it."""
    return Data(data=Key.model_validate(api_keys.revoke_key(request.auth, id)))
