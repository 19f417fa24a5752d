"""Routes for how long a tenant keeps its conversations and audit log."""

from typing import Annotated, Any

from ninja import Body, Router
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import WithEtag
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import LIVE, Data
from handrail_server.integrations.retention import periods
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.roles import Actor

router = Router(tags=["retention"])


class Due(ResponseSchema):
    conversations: int
    audit_entries: int


class ShownRetention(ResponseSchema, WithEtag):
    conversation_days: int | None
    audit_days: int | None
    due: Annotated[Due, Field(description="What the next prune will delete. Counting stops at 1,001."), LIVE]


_Written = Annotated[dict[str, Any], documented_as(periods.Retention)]


@router.get("/retention", response=Data[ShownRetention])
def get_retention(request: Request) -> Data[ShownRetention]:
    return _response(request.auth, periods.get_retention(request.auth))


@router.put("/retention", response=Data[ShownRetention])
def update_retention(request: Request, body: Body[_Written]) -> Data[ShownRetention]:
    """Changes only the keys that the body has. Anything older is permanently deleted within an hour."""
    body.pop("due", None)
    return _response(request.auth, periods.update_retention(request.auth, body))


def _response(actor: Actor, kept: periods.Retention) -> Data[ShownRetention]:
    due = Due.model_validate(periods.count_due(actor, kept))
    return Data(data=ShownRetention(**kept.model_dump(), due=due))
