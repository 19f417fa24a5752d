"""Routes for schedules. Their path is /triggers, which is what Norns calls them."""

from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router, Status
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of, idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import LIVE, Data
from handrail_server.dashboard.api.routes.runs.runs import Accepted
from handrail_server.integrations.triggers import models, schedules
from handrail_server.integrations.triggers.schema import WrittenSchedule
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import TimestampedSchema

router = Router(tags=["schedules"])

_New = Annotated[dict[str, Any], documented_as(WrittenSchedule)]
_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenSchedule))]


class Trigger(TimestampedSchema):
    agent_id: int
    name: str
    enabled: bool
    last_run_id: Annotated[int | None, LIVE]
    last_tried_at: Annotated[datetime | None, LIVE]
    last_error: Annotated[str | None, Field(description="Why the latest attempt started no run."), LIVE]


class Schedule(Trigger):
    cron: str
    timezone: str
    message: str
    conversation_key: str | None
    last_fired_at: Annotated[datetime | None, Field(description="When it last started a run on schedule."), LIVE]
    next_fire_at: Annotated[datetime | None, LIVE] = None


class TriggerFilters(OptionalPaging):
    agent_id: Annotated[int | None, Field(ge=1, le=MAX_ID)] = None


@router.get("/triggers", response=Page[Schedule])
def list_schedules(request: Request, query: Query[TriggerFilters]) -> Page[Schedule]:
    found = schedules.list_schedules(request.auth)
    rows, meta = paginate(found.filter(agent=query.agent_id) if query.agent_id else found, query)
    return Page(data=[_serialize(row) for row in rows], meta=meta)


@router.post("/triggers", response={201: Data[Schedule]})
@idempotent
def create_schedule(request: Request, body: Body[_New]) -> Data[Schedule]:
    return Data(data=_serialize(schedules.save_schedule(request.auth, None, body)))


@router.get("/triggers/{int:id}", response=Data[Schedule])
def get_schedule(request: Request, id: int) -> Data[Schedule]:
    return Data(data=_serialize(schedules.get_schedule(request.auth, id)))


@router.put("/triggers/{int:id}", response=Data[Schedule])
def update_schedule(request: Request, id: int, body: Body[_Change]) -> Data[Schedule]:
    """Changes only the keys that the body has."""
    return Data(data=_serialize(schedules.save_schedule(request.auth, id, body)))


@router.delete("/triggers/{int:id}", response={204: None})
def delete_schedule(request: Request, id: int) -> Status[None]:
    schedules.delete_schedule(request.auth, id)
    return Status(204, None)


@router.post("/triggers/{int:id}/fire", response={202: Accepted})
def fire_schedule(request: Request, id: int) -> Accepted:
    """Starts the schedule's run now. Returns 409 while its previous run is still queued."""
    return Accepted(run_id=schedules.fire_schedule(request.auth, id, idempotency_key_of(request)))


def _serialize(row: models.Schedule) -> Schedule:
    return Schedule.model_validate(row).model_copy(update={"next_fire_at": row.next_at and to_datetime(row.next_at)})
