"""Asks: everything that waits for a person."""

from datetime import datetime
from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from dashboard.api.idempotency import ticket_for
from dashboard.api.paging import Page, Paging, paginate
from dashboard.api.replies import Data, Stamped
from dashboard.api.requests import Request
from dashboard.api.runs import Accepted
from runs import access, deciding, models
from tenants.roles import Permission
from tenants.strict import Strict

router = Router(tags=["asks"])


class Ask(Stamped):
    kind: Annotated[str, Field(description="question or lost_call.")]
    status: str
    run_id: int
    root_run_id: int
    agent: str
    question: str
    choices: list[str] | None
    tool: str | None
    arguments: dict[str, Any] | None
    expires_at: datetime | None
    answer: Annotated[str | None, Field(description="The answer, or the reason for a denial.")]
    decided_by: str | None
    on_behalf_of: str | None
    decided_at: datetime | None


class AskFilters(Paging):
    status: str | None = None


class Decision(Strict):
    on_behalf_of: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The person whose decision a program passes on. It goes into the audit log."""


class Answer(Decision):
    answer: str


class Denial(Decision):
    reason: str | None = None


@router.get("/asks", response=Page[Ask])
def list_asks(request: Request, query: Query[AskFilters]) -> Page[Ask]:
    """Oldest first."""
    request.auth.require(Permission.READ)
    rows, meta = paginate(access.list_asks(request.auth.tenant, query.status), query)
    return Page(data=[_show(ask) for ask in rows], meta=meta)


@router.get("/asks/{int:id}", response=Data[Ask])
def get_ask(request: Request, id: int) -> Data[Ask]:
    request.auth.require(Permission.READ)
    return Data(data=_show(access.get_ask(request.auth.tenant, id)))


@router.post("/asks/{int:id}/answer", response={202: Accepted})
def answer_ask(request: Request, id: int, body: Body[Answer]) -> Accepted:
    """Answers a question, or records the result of a lost call."""
    return _decide(request, id, "answered", body.answer, body)


@router.post("/asks/{int:id}/approve", response={202: Accepted})
def approve_ask(request: Request, id: int, body: Body[Decision] = Decision()) -> Accepted:
    """Runs a lost call again, with the same idempotency key."""
    return _decide(request, id, "approved", None, body)


@router.post("/asks/{int:id}/deny", response={202: Accepted})
def deny_ask(request: Request, id: int, body: Body[Denial] = Denial()) -> Accepted:
    """Fails a lost call. The model reads the reason."""
    return _decide(request, id, "denied", body.reason, body)


def _decide(request: Request, id: int, outcome: deciding.Outcome, text: str | None, body: Decision) -> Accepted:
    return Accepted(run_id=deciding.decide_ask(request.auth, id, outcome, text, body.on_behalf_of, ticket_for(request)))


def _show(ask: models.Ask) -> Ask:
    derived = {"agent": ask.run.agent.name, "updated_at": ask.decided_at or ask.inserted_at}
    return Ask.model_validate(
        {name: derived[name] if name in derived else getattr(ask, name) for name in Ask.model_fields}
    )
