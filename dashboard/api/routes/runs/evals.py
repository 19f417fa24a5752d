"""Routes that try a draft of an agent on past runs."""

from functools import partial
from typing import Annotated, Any

from ninja import Body, Query, Router

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import has_no_etag
from handrail_server.dashboard.api.conventions.idempotency import (
    idempotency_key_of,
    idempotent,
    prepare_and_respond_once,
)
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, Paging, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.integrations.norns.rest import read_agent_body
from handrail_server.runs.evals import actions, queries
from handrail_server.runs.evals.queries import Eval, EvalCase, EvalCaseSteps
from handrail_server.runs.evals.schema import EvalEstimate, EvalRequest, EvalStatus, Outcome
from handrail_server.tenants.roles import Permission

router = Router(tags=["evals"])

_EvalBody = Annotated[dict[str, Any], documented_as(EvalRequest)]


class EvalFilters(Paging):
    agent_id: int | None = None
    status: EvalStatus | None = None


class CaseFilters(OptionalPaging):
    outcome: Outcome | None = None


@router.get("/evals", response=Page[Eval])
def list_evals(request: Request, filters: Query[EvalFilters]) -> Page[Eval]:
    """Newest first."""
    evals, meta = paginate(queries.list_evals(request.auth, filters.agent_id, filters.status), filters, by="-id")
    return Page(data=[queries.serialize_eval(each) for each in evals], meta=meta)


@router.post("/evals", response={201: Data[Eval]})
def start_eval(request: Request, body: Body[_EvalBody]) -> Data[Eval]:
    """Gives each step of past runs to a draft of the agent, and compares its replies with the recorded ones.

    The model calls are real, and are charged. No tool runs, and nobody is asked.
    """

    def start(prepared: actions.PreparedEval) -> Data[Eval]:
        return Data(data=queries.serialize_eval(actions.start_prepared(request.auth, prepared)))

    prepare = partial(actions.prepare_eval, request.auth, body, read_agent_body)
    return prepare_and_respond_once(request.auth, idempotency_key_of(request), Data[Eval], prepare, start)


@router.post("/evals/estimate", response=Data[EvalEstimate])
def estimate_eval(request: Request, body: Body[_EvalBody]) -> Data[EvalEstimate]:
    """Checks the same body as `POST /evals`, and says what the eval would cost. It starts nothing."""
    return Data(data=actions.estimate_eval(request.auth, body, read_agent_body))


@router.get("/evals/{int:id}", response=Data[Eval])
def get_eval(request: Request, id: int) -> Data[Eval]:
    return Data(data=queries.serialize_eval(queries.get_eval(request.auth, id)))


@router.delete("/evals/{int:id}", response=Deleted)
@has_no_etag
def delete_eval(request: Request, id: int) -> Deleted:
    """Cancels the eval if it is running, and deletes it with its cases."""
    actions.delete_eval(request.auth, id)
    return Deleted()


@router.post("/evals/{int:id}/cancel", response=Data[Eval])
@idempotent
def cancel_eval(request: Request, id: int) -> Data[Eval]:
    """Sends no more calls. The cases that are done keep their results."""
    return Data(data=queries.serialize_eval(actions.cancel_eval(request.auth, id)))


@router.get("/evals/{int:id}/cases", response=Page[EvalCase])
def list_eval_cases(request: Request, id: int, filters: Query[CaseFilters]) -> Page[EvalCase]:
    """One case for each run, in the order in which they are replayed."""
    cases, meta = paginate(queries.list_cases(queries.get_eval(request.auth, id), filters.outcome), filters)
    return Page(data=[queries.serialize_case(each) for each in cases], meta=meta)


@router.get("/evals/{int:id}/cases/{int:run_id}", response=Data[EvalCaseSteps])
def get_eval_case(request: Request, id: int, run_id: int) -> Data[EvalCaseSteps]:
    """One case, with each recorded step beside the draft's reply."""
    request.auth.require(Permission.READ_EVALS)  # The steps show the run's messages, even in a `ci` key's own eval.
    eval = queries.get_eval(request.auth, id)
    return Data(data=queries.serialize_case_steps(eval, queries.get_case(eval, run_id)))
