"""Trying a vault model with one short call."""

from ninja import Router

from dashboard.api.replies import Data, Shown
from dashboard.api.requests import Request
from runs.tasks.probes import probe_model
from tenants import vault
from tenants.roles import Permission

router = Router(tags=["vault"])


class ModelTest(Shown):
    ok: bool
    reply: str | None
    error: str | None


@router.post("/models/{int:id}/test", response=Data[ModelTest])
def test_model(request: Request, id: int) -> Data[ModelTest]:
    """Answers 200 whether or not the model works: `ok` says which."""
    request.auth.require(Permission.ADMINISTER)
    probed = probe_model(request.auth, vault.get_model(request.auth.tenant, id))
    text = probed.text
    return Data(data=ModelTest(ok=probed.ok, reply=text if probed.ok else None, error=None if probed.ok else text))
