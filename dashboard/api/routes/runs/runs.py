"""Runs: reading them, following them, replying to them, cancelling and forking them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Body, Header, Query, Router, Schema
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request, bearer_of
from handrail_server.dashboard.api.conventions.idempotency import ticket_for
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, Paging, paginate, paginate_list
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.dashboard.live import sse
from handrail_server.runs import models
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import control, forking
from handrail_server.runs.queries import access, history, step_request
from handrail_server.runs.serializers import Run, serialize_runs
from handrail_server.tenants.base.schemas import ResponseSchema, StrictSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["runs"])

_EVENT_STREAM = {
    "description": "Server-sent events. A stored event has its `sequence` as `id`, and is the same as in `/events`.",
    "content": {sse.MEDIA_TYPE: {"schema": {"type": "string"}}},
}


class Accepted(ResponseSchema):
    """Sent once the request is committed."""

    status: Literal["accepted"] = "accepted"
    run_id: int


class Event(ResponseSchema):
    id: int
    sequence: int
    event_type: str
    source: str
    payload: dict[str, Any]
    inserted_at: datetime


class RunFilters(Paging):
    status: str | None = None
    state: str | None = None
    agent_id: int | None = None
    root: Annotated[bool | None, Field(description="true for root runs alone, false for children alone.")] = None
    q: Annotated[str | None, Field(description="Text in the name, input, output or error.")] = None


After = Annotated[int, Field(ge=0, lt=2**31, description="Only events with a higher `sequence`.")]


class EventWindow(OptionalPaging):
    after: After = 0


class StreamStart(Schema):
    after: After = 0


class Resumption(Schema):
    last_event_id: Annotated[
        int | None, Field(alias="Last-Event-ID", ge=0, lt=2**31, description="In place of `after`, on reconnecting.")
    ] = None


class Reply(StrictSchema):
    answer: str
    ask_id: int | None = None


class Steer(StrictSchema):
    message: str


class Cancel(StrictSchema):
    force: bool = False


class RetryOptions(StrictSchema):
    again: Annotated[bool, Field(description="Retry a run that was retried before. Side effects may repeat.")] = False


class Fork(StrictSchema):
    step: int
    message: str | None = None


class ModelRequest(ResponseSchema):
    model: str
    step: int
    system_prompt: str
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    max_tokens: int | None = None


@router.get("/runs", response=Page[Run])
def list_runs(request: Request, query: Query[RunFilters]) -> Page[Run]:
    """Newest first."""
    request.auth.require(Permission.READ)
    found = access.list_runs(
        request.auth.tenant,
        status=query.status,
        state=query.state,
        agent_id=query.agent_id,
        root=query.root,
        text=query.q,
    )
    rows, meta = paginate(found, query, by="-id")
    return Page(data=serialize_runs(request.auth.tenant.id, rows), meta=meta)


@router.get("/runs/{int:id}", response=Data[Run])
def get_run(request: Request, id: int) -> Data[Run]:
    return Data(data=serialize_runs(request.auth.tenant.id, [_readable(request, id)])[0])


@router.get("/runs/{int:id}/tree", response=Page[Run])
def get_run_tree(request: Request, id: int, paging: Query[OptionalPaging]) -> Page[Run]:
    """The run and all below it, each parent before its children."""
    rows, meta = paginate_list(access.tree_of(_readable(request, id)), paging)
    return Page(data=serialize_runs(request.auth.tenant.id, rows), meta=meta)


@router.get("/runs/{int:id}/events", response=Page[Event])
def list_run_events(request: Request, id: int, window: Query[EventWindow]) -> Page[Event]:
    run = _readable(request, id)
    rows, meta = paginate(history.list_events(run, window.after), window, by="sequence")
    return Page(data=[Event.model_validate(event) for event in history.serialize_events(run, rows)], meta=meta)


@router.get("/runs/{int:id}/steps/{int:step}/request", response=Data[ModelRequest])
def get_step_request(request: Request, id: int, step: int) -> Data[ModelRequest]:
    """Exactly what the model was sent, after any compaction."""
    return Data(data=ModelRequest.model_validate(step_request.request_at(_readable(request, id), step)))


@router.get("/runs/{int:id}/stream", openapi_extra={"responses": {200: _EVENT_STREAM}})
def stream_run_events(
    request: Request, id: int, start: Query[StreamStart], resumption: Header[Resumption]
) -> sse.EventStream:
    """The run's events as they happen, with `text_delta` while a model writes. It closes after the run's end."""
    after = start.after if resumption.last_event_id is None else resumption.last_event_id
    return sse.EventStream(bearer_of(request), _readable(request, id), after)


@router.post("/runs/{int:id}/reply", response={202: Accepted})
def reply_to_run(request: Request, id: int, body: Body[Reply]) -> Accepted:
    """Answers the question that is open at or below the run. With several open, `ask_id` must say which."""
    return Accepted(run_id=ask_actions.reply(request.auth, id, body.answer, body.ask_id, ticket_for(request)))


@router.post("/runs/{int:id}/steer", response={202: Accepted})
def steer_run(request: Request, id: int, body: Body[Steer]) -> Accepted:
    """The run reads the message before its next step. It answers no question. A child takes the operator role."""
    return Accepted(run_id=control.steer_run(request.auth, id, body.message, ticket_for(request)))


@router.post("/runs/{int:id}/cancel", response={202: Accepted})
def cancel_run(request: Request, id: int, body: Body[Cancel] = Cancel()) -> Accepted:
    """Cancels all below the run too. Without `force` it waits for the calls that are out."""
    return Accepted(run_id=control.cancel_run(request.auth, id, body.force, ticket_for(request)))


@router.post("/runs/{int:id}/retry", response={202: Accepted})
def retry_run(request: Request, id: int, body: Body[RetryOptions] = RetryOptions()) -> Accepted:
    """A fork of a failed or cancelled run, from where it stopped. `run_id` is the new run's.

    A second retry gets 409, with the first retry as `run_id`, unless it says `again`.
    """
    return Accepted(run_id=forking.retry_run(request.auth, id, ticket_for(request), again=body.again))


@router.post("/runs/{int:id}/fork", response={202: Accepted})
def fork_run(request: Request, id: int, body: Body[Fork]) -> Accepted:
    """A new conversation with the history through `step`, and then `message`. Step 0 is the run's input alone."""
    return Accepted(run_id=forking.fork_run(request.auth, id, body.step, body.message, ticket_for(request)))


def _readable(request: Request, id: int) -> models.Run:
    request.auth.require(Permission.READ)
    return access.get_run(request.auth.tenant, id)
