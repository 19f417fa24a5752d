"""Routes for inbound hooks: secret URLs at which other systems start runs."""

from typing import Annotated, Any, Literal

from django.http import HttpRequest
from ninja import Body, Query, Router, Status

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import READ_ONLY, Data
from handrail_server.dashboard.api.routes.integrations.schedules import Trigger, TriggerFilters
from handrail_server.dashboard.api.routes.runs.runs import Accepted
from handrail_server.integrations.triggers import hook_deliveries, hooks, models
from handrail_server.integrations.triggers.schema import SignatureType, WrittenHook
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.keys import rate_limits

router = Router(tags=["hooks"])

_New = Annotated[dict[str, Any], documented_as(WrittenHook)]
_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenHook))]
_ANY_BODY: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


class Hook(Trigger):
    message_path: str | None
    conversation_key_path: str | None
    signature_type: SignatureType
    created_by: Annotated[str | None, READ_ONLY]
    token: Annotated[str, READ_ONLY] = ""
    path: Annotated[str, READ_ONLY] = ""


class Acknowledged(ResponseSchema):
    """The 200 response for Slack, which accepts no other status, and for a sender that is only verifying the URL."""

    status: Literal["accepted", "ok"]
    run_id: int | None
    challenge: str | None


@router.get("/hooks", response=Page[Hook])
def list_hooks(request: Request, query: Query[TriggerFilters]) -> Page[Hook]:
    found = hooks.list_hooks(request.auth)
    rows, meta = paginate(found.filter(agent=query.agent_id) if query.agent_id else found, query)
    return Page(data=[_serialize(row) for row in rows], meta=meta)


@router.post("/hooks", response={201: Data[Hook]})
@idempotent
def create_hook(request: Request, body: Body[_New]) -> Data[Hook]:
    return Data(data=_serialize(hooks.save_hook(request.auth, None, body)))


@router.get("/hooks/{int:id}", response=Data[Hook])
def get_hook(request: Request, id: int) -> Data[Hook]:
    return Data(data=_serialize(hooks.get_hook(request.auth, id)))


@router.put("/hooks/{int:id}", response=Data[Hook])
def update_hook(request: Request, id: int, body: Body[_Change]) -> Data[Hook]:
    """Changes only the keys that the body has."""
    return Data(data=_serialize(hooks.save_hook(request.auth, id, body)))


@router.delete("/hooks/{int:id}", response={204: None})
def delete_hook(request: Request, id: int) -> Status[None]:
    hooks.delete_hook(request.auth, id)
    return Status(204, None)


@router.post("/hooks/{int:id}/rotate", response=Data[Hook])
@idempotent
def rotate_hook_token(request: Request, id: int) -> Data[Hook]:
    """Gives the hook a new URL. The old URL stops working at once."""
    return Data(data=_serialize(hooks.rotate_token(request.auth, id)))


@router.post("/hooks/{token}", auth=None, response={202: Accepted, 200: Acknowledged}, openapi_extra=_ANY_BODY)
def deliver_to_hook(request: HttpRequest, token: str) -> Status[Accepted | Acknowledged]:
    """Starts a run. This route needs no API key. A repeated delivery gets the `run_id` of the first."""
    with rate_limits.FOR_HOOKS.count_request(token):
        received = hook_deliveries.receive(token, request.headers, request.body)
    if received.run_id and received.hook.signature_type != "slack":
        return Status(202, Accepted(run_id=received.run_id))
    status: Literal["accepted", "ok"] = "accepted" if received.run_id else "ok"
    return Status(200, Acknowledged(status=status, run_id=received.run_id, challenge=received.challenge))


def _serialize(row: models.Hook) -> Hook:
    path = hooks.path_of(row)
    return Hook.model_validate(row).model_copy(update={"path": path, "token": path.rpartition("/")[2]})
