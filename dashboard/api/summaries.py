"""A run's trace summary."""

from ninja import Router

from handrail_server.dashboard.api.replies import Data
from handrail_server.dashboard.api.requests import Request
from handrail_server.runs import access
from handrail_server.runs.outlook import outlooks
from handrail_server.runs.summary.schema import Summary
from handrail_server.runs.summary.summarising import summarise
from handrail_server.tenants.roles import Permission

router = Router(tags=["runs"])


@router.get("/runs/{int:id}/summary", response=Data[Summary], by_alias=True)
def get_run_summary(request: Request, id: int) -> Data[Summary]:
    """What the run did and what went wrong, in under 10 KB however long it is. No model is called."""
    request.auth.require(Permission.READ)
    run = access.get_run(request.auth.tenant, id)
    return Data(data=summarise(run, outlooks(run.tenant_id, [run])[run.id]))
