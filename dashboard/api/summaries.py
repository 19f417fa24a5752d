"""A run's trace summary."""

from ninja import Router

from dashboard.api.replies import Data
from dashboard.api.requests import Request
from runs import access
from runs.outlook import outlooks
from runs.summary.schema import Summary
from runs.summary.summarising import summarise
from tenants.roles import Permission

router = Router(tags=["runs"])


@router.get("/runs/{int:id}/summary", response=Data[Summary], by_alias=True)
def get_run_summary(request: Request, id: int) -> Data[Summary]:
    """What the run did and what went wrong, in under 10 KB however long it is. No model is called."""
    request.auth.require(Permission.READ)
    run = access.get_run(request.auth.tenant, id)
    return Data(data=summarise(run, outlooks(run.tenant_id, [run])[run.id]))
