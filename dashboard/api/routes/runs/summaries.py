"""A run's trace summary."""

from ninja import Router

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.runs.queries import access
from handrail_server.runs.queries.status import statuses_of
from handrail_server.runs.summary.build import summarise
from handrail_server.runs.summary.schema import Summary
from handrail_server.tenants.roles import Permission

router = Router(tags=["runs"])


@router.get("/runs/{int:id}/summary", response=Data[Summary], by_alias=True)
def get_run_summary(request: Request, id: int) -> Data[Summary]:
    """What the run did and what went wrong, in under 10 KB however long it is. No model is called."""
    request.auth.require(Permission.READ)
    run = access.get_run(request.auth.tenant, id)
    return Data(data=summarise(run, statuses_of(run.tenant_id, [run])[run.id]))
