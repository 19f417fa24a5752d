"""Routes for asks (questions, approvals and lost calls that wait for a person), and for deferred tool results."""

from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field, model_validator

from handrail.wire import Failure, FileRef, ToolReply
from handrail_server.dashboard.api.conventions.authentication import ApiKey, Request
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of
from handrail_server.dashboard.api.conventions.paging import Page, paginate
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.dashboard.api.routes.runs.runs import Accepted, UserFilter
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import control
from handrail_server.runs.queries import access
from handrail_server.runs.serializers import Ask, serialize_asks
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.schemas import StrictSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["asks"])


class AskFilters(UserFilter):
    status: str | None = None
    audience: Annotated[str | None, Field(description="Only the asks for `user`, or for `staff`.")] = None


class Decision(StrictSchema):
    on_behalf_of: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The person whose decision a program is passing on. The audit log records the name."""


class Answer(Decision):
    answer: str
    files: list[str] = []


class CallDecision(Decision):
    user: Annotated[
        EndUser | None,
        Field(description="Decide as this end user of the run, and not as staff. It takes a key that may answer."),
    ] = None

    @model_validator(mode="after")
    def _user_stands_alone(self) -> "CallDecision":
        if self.user is not None and (self.on_behalf_of or getattr(self, "arguments", None) is not None):
            raise ValueError("user can't go with on_behalf_of or arguments")
        return self


class Approval(CallDecision):
    arguments: dict[str, Any] | None = None
    """Replaces all of the model's arguments. The new ones are checked against the schema and the policy."""


class CallResult(StrictSchema):
    result: Any = None
    error: str | None = None
    files: list[str] = []
    """The ids of uploads that go with the result."""

    @model_validator(mode="after")
    def _require_result_or_error(self) -> "CallResult":
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either result or error")
        if self.files and self.error is not None:
            raise ValueError("an error takes no files")
        return self


class Denial(CallDecision):
    reason: str | None = None


@router.get("/asks", response=Page[Ask])
def list_asks(request: Request, query: Query[AskFilters]) -> Page[Ask]:
    """Oldest first."""
    request.auth.require(Permission.READ)
    found = access.list_asks(request.auth.tenant, query.status, user=query.user, audience=query.audience)
    rows, meta = paginate(found, query)
    return Page(data=serialize_asks(request.auth, rows), meta=meta)


@router.get("/asks/{int:id}", response=Data[Ask])
def get_ask(request: Request, id: int) -> Data[Ask]:
    request.auth.require(Permission.READ)
    return Data(data=serialize_asks(request.auth, [access.get_ask(request.auth.tenant, id)])[0])


@router.post("/asks/{int:id}/answer", response={202: Accepted})
def answer_ask(request: Request, id: int, body: Body[Answer]) -> Accepted:
    """Answers a question, or records the result of a lost call."""
    return _decide(request, id, "answered", body.answer, body)


@router.post("/asks/{int:id}/approve", response={202: Accepted})
def approve_ask(request: Request, id: int, body: Body[Approval] = Approval()) -> Accepted:
    """Lets the call run, with exactly the arguments that the ask shows or that the body gives.

    If policy needs more people to approve, the ask stays open. If the body also changed the arguments, the ask is
    superseded by a new one, which has only this approval.

    Approving a lost call runs it again, with the same idempotency key.
    """
    return _decide(request, id, "approved", None, body, json_body(request, exact=True).get("arguments"))


@router.post("/asks/{int:id}/deny", response={202: Accepted})
def deny_ask(request: Request, id: int, body: Body[Denial] = Denial()) -> Accepted:
    """Denies a call, or marks a lost call as failed. The model is shown the reason."""
    return _decide(request, id, "denied", body.reason, body)


@router.post("/calls/{key}/result", response={202: Accepted}, auth=ApiKey(or_shared_worker=True))
def deliver_call_result(request: Request, key: str, body: Body[CallResult]) -> Accepted:
    """Delivers the result of a deferred tool call.

    `key` is the call's idempotency key. Only the first result counts.
    """
    files = tuple(FileRef(id, "", "", 0) for id in body.files)  # The engine reads the rest from the stored file.
    result = ToolReply(body.result, files) if body.error is None else Failure(body.error)
    return Accepted(run_id=control.deliver_result(request.auth, key, result, idempotency_key_of(request)))


def _decide(
    request: Request,
    id: int,
    outcome: ask_actions.Outcome,
    text: str | None,
    body: Decision,
    arguments: dict[str, Any] | None = None,
) -> Accepted:
    if isinstance(body, CallDecision) and body.user is not None:
        key, approve = idempotency_key_of(request), outcome == "approved"
        return Accepted(run_id=ask_actions.decide_for_user(request.auth, body.user, id, approve, text, key))
    files = body.files if isinstance(body, Answer) else ()
    run_id = ask_actions.decide_ask(
        request.auth, id, outcome, text, body.on_behalf_of, idempotency_key_of(request), arguments, files
    )
    return Accepted(run_id=run_id)
