"""Routes that read, stream, steer, cancel, retry and fork runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Body, Header, Query, Router, Schema
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request, bearer_of
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of
from handrail_server.dashboard.api.conventions.paging import (
    OptionalPaging,
    Page,
    Paging,
    SearchPage,
    paginate,
    paginate_list,
    paginate_matches,
)
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.dashboard.live import sse
from handrail_server.runs import models
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import control, forking
from handrail_server.runs.queries import access, history, step_request
from handrail_server.runs.queries.status import statuses_of
from handrail_server.runs.search import run_search
from handrail_server.runs.serializers import Run, serialize_runs
from handrail_server.runs.summary.build import summarise
from handrail_server.runs.summary.schema import Summary
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.moments import Moment
from handrail_server.tenants.base.schemas import ResponseSchema, StrictSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["runs"])

_EVENT_STREAM = {
    "description": "Server-sent events. A stored event has its `sequence` as `id`, and is the same as in `/events`.",
    "content": {sse.MEDIA_TYPE: {"schema": {"type": "string"}}},
}


class Accepted(ResponseSchema):
    """Returned once the request has been committed to the database."""

    status: Literal["accepted"] = "accepted"
    run_id: int


class Event(ResponseSchema):
    id: int
    sequence: int
    event_type: str
    source: str
    payload: dict[str, Any]
    inserted_at: datetime


class UserFilter(Paging):
    user: Annotated[EndUser | None, Field(description="Only those of this end user.")] = None


class RunFilters(UserFilter):
    status: str | None = None
    state: str | None = None
    agent_id: int | None = None
    agent_version: Annotated[int | None, Field(description="Only the runs of this version. Needs `agent_id`.")] = None
    feedback: Annotated[str | None, Field(description="`up` or `down`: only runs that someone gave that thumb.")] = None
    root: Annotated[bool | None, Field(description="true for root runs only, false for child runs only.")] = None
    q: Annotated[str | None, Field(description="Words that the run must all have, anywhere and in any order.")] = None
    metadata: Annotated[list[str], Field(description="`KEY=VALUE`, with dots in a nested key. Can be repeated.")] = []
    since: Annotated[Moment | None, Field(description="Only runs that started at this time or later.")] = None
    until: Annotated[Moment | None, Field(description="Only runs that started before this time.")] = None


After = Annotated[int, Field(ge=0, lt=2**31, description="Only events with a higher `sequence`.")]


class EventWindow(OptionalPaging):
    after: After = 0


class StreamStart(Schema):
    after: After = 0


class Resumption(Schema):
    last_event_id: Annotated[
        int | None, Field(alias="Last-Event-ID", ge=0, lt=2**31, description="Replaces `after` on a reconnect.")
    ] = None


class Reply(StrictSchema):
    answer: str
    ask_id: int | None = None
    files: list[str] = []


class Steer(StrictSchema):
    message: str
    files: list[str] = []


class Cancel(StrictSchema):
    force: bool = False
    interrupt: Annotated[bool, Field(description="Stop model calls at once, and wait only for tool calls.")] = False


class RetryOptions(StrictSchema):
    again: Annotated[bool, Field(description="Retry a run that was retried before. Side effects may repeat.")] = False


class Fork(StrictSchema):
    step: int
    message: str | None = None


class ModelRequest(ResponseSchema):
    model: str
    fallback_reason: Annotated[str | None, Field(description="If `model` is a fallback, why it was called.")] = None
    step: int
    system_prompt: str
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    max_tokens: int | None = None


@router.get("/runs", response=SearchPage[Run])
def list_runs(request: Request, query: Query[RunFilters]) -> SearchPage[Run]:
    """Newest first."""
    request.auth.require(Permission.READ)
    found = access.list_runs(
        request.auth.tenant,
        status=query.status,
        state=query.state,
        agent_id=query.agent_id,
        root=query.root,
        user=query.user,
        feedback=query.feedback,
        agent_version=query.agent_version,
    )
    found = run_search.started_between(request.auth.tenant, found, query.since, query.until)
    found, terms = run_search.prepare(found, query.q, query.metadata)
    rows, meta = paginate_matches(request.auth.tenant.id, found, terms, query)
    return SearchPage(data=serialize_runs(request.auth.tenant.id, rows), meta=meta)


@router.get("/runs/{int:id}", response=Data[Run])
def get_run(request: Request, id: int) -> Data[Run]:
    return Data(data=serialize_runs(request.auth.tenant.id, [_readable_run(request, id)])[0])


@router.get("/runs/{int:id}/tree", response=Page[Run])
def get_run_tree(request: Request, id: int, paging: Query[OptionalPaging]) -> Page[Run]:
    """The run and all of its descendants. Each parent comes before its children."""
    rows, meta = paginate_list(access.tree_of(_readable_run(request, id)), paging)
    return Page(data=serialize_runs(request.auth.tenant.id, rows), meta=meta)


@router.get("/runs/{int:id}/events", response=Page[Event])
def list_run_events(request: Request, id: int, window: Query[EventWindow]) -> Page[Event]:
    run = _readable_run(request, id)
    rows, meta = paginate(history.list_events(run, window.after), window, by="sequence")
    return Page(data=[Event.model_validate(event) for event in history.serialize_events(run, rows)], meta=meta)


@router.get("/runs/{int:id}/summary", response=Data[Summary], by_alias=True)
def get_run_summary(request: Request, id: int) -> Data[Summary]:
    """What the run did and what went wrong, in under 10 KB however long the run is. No model is called."""
    run = _readable_run(request, id)
    return Data(data=summarise(run, statuses_of(run.tenant_id, [run])[run.id]))


@router.get("/runs/{int:id}/steps/{int:step}/request", response=Data[ModelRequest])
def get_step_request(request: Request, id: int, step: int) -> Data[ModelRequest]:
    """Exactly what the model was sent at this step, after any compaction."""
    return Data(data=ModelRequest.model_validate(step_request.request_at(_readable_run(request, id), step)))


@router.get("/runs/{int:id}/stream", openapi_extra={"responses": {200: _EVENT_STREAM}})
def stream_run_events(
    request: Request, id: int, start: Query[StreamStart], resumption: Header[Resumption]
) -> sse.EventStream:
    """Streams the run's events, and `text_delta` while a model is writing. The stream closes when the run ends."""
    after = start.after if resumption.last_event_id is None else resumption.last_event_id
    request.auth.require(Permission.READ)
    return sse.EventStream(bearer_of(request), request.auth, access.get_run_head(request.auth.tenant, id), after)


@router.post("/runs/{int:id}/reply", response={202: Accepted})
def reply_to_run(request: Request, id: int, body: Body[Reply]) -> Accepted:
    """Answers the open question of the run or of a descendant. If several are open, `ask_id` must say which."""
    key = idempotency_key_of(request)
    return Accepted(run_id=ask_actions.reply(request.auth, id, body.answer, body.ask_id, key, body.files))


@router.post("/runs/{int:id}/steer", response={202: Accepted})
def steer_run(request: Request, id: int, body: Body[Steer]) -> Accepted:
    """Gives the run a message to read before its next step. The message does not answer a question.

    Steering a child run needs the operator role.
    """
    return Accepted(run_id=control.steer_run(request.auth, id, body.message, idempotency_key_of(request), body.files))


@router.post("/runs/{int:id}/cancel", response={202: Accepted})
def cancel_run(request: Request, id: int, body: Body[Cancel] = Cancel()) -> Accepted:
    """Cancels the run and its descendants. Without `force`, calls that are in flight finish first."""
    key = idempotency_key_of(request)
    return Accepted(run_id=control.cancel_run(request.auth, id, body.force, key, interrupt=body.interrupt))


@router.post("/runs/{int:id}/retry", response={202: Accepted})
def retry_run(request: Request, id: int, body: Body[RetryOptions] = RetryOptions()) -> Accepted:
    """Forks a failed or cancelled run from where it stopped, and returns the new run's id.

    A second retry gets 409 with the first retry's `run_id`, unless `again` is true.
    """
    return Accepted(run_id=forking.retry_run(request.auth, id, idempotency_key_of(request), again=body.again))


@router.post("/runs/{int:id}/fork", response={202: Accepted})
def fork_run(request: Request, id: int, body: Body[Fork]) -> Accepted:
    """Starts a new conversation that has the run's history up to and including `step`, followed by `message`.

    Step 0 keeps only the run's input.
    """
    return Accepted(run_id=forking.fork_run(request.auth, id, body.step, body.message, idempotency_key_of(request)))


def _readable_run(request: Request, id: int) -> models.Run:
    """The run, if the request's key may read it."""
    request.auth.require(Permission.READ)
    return access.get_run(request.auth.tenant, id)
