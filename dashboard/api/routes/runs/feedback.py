"""Routes that give, read and withdraw feedback on a run."""

from ninja import Body, Query, Router

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import has_no_etag
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.runs.actions import feedback as actions
from handrail_server.runs.queries import access
from handrail_server.runs.queries.feedback import RunFeedback, list_feedback
from handrail_server.tenants.roles import Permission

router = Router(tags=["runs"])


@router.get("/runs/{int:id}/feedback", response=Page[RunFeedback])
def list_run_feedback(request: Request, id: int, paging: Query[OptionalPaging]) -> Page[RunFeedback]:
    """Everyone's feedback on the run, oldest first."""
    request.auth.require(Permission.READ)
    rows, meta = paginate(list_feedback(access.get_run(request.auth.tenant, id)), paging)
    return Page(data=[RunFeedback.model_validate(row) for row in rows], meta=meta)


@router.post("/runs/{int:id}/feedback", response=Data[RunFeedback])
def give_feedback(request: Request, id: int, body: Body[actions.NewFeedback]) -> Data[RunFeedback]:
    """Replaces this key's earlier feedback on the run, including its comment."""
    given = actions.give_feedback(request.auth, id, body, idempotency_key_of(request))
    return Data(data=RunFeedback.model_validate(given))


@router.delete("/runs/{int:id}/feedback", response=Deleted)
@has_no_etag
def withdraw_feedback(request: Request, id: int) -> Deleted:
    """Deletes this key's own feedback on the run, if it has any."""
    actions.withdraw_feedback(request.auth, id)
    return Deleted()
