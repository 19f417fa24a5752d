"""Trying a vault model with one short call."""

from ninja import Router

from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import ticket_for
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.runs.tasks.probes import probe_model
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import vault_models

router = Router(tags=["vault"])


class ModelTest(ResponseSchema):
    ok: bool
    reply: str | None
    error: str | None


@router.post("/models/{int:id}/test", response=Data[ModelTest])
def test_model(request: Request, id: int) -> Data[ModelTest]:
    """Answers 200 whether or not the model works: `ok` says which."""
    request.auth.require(Permission.ADMINISTER)
    model = vault_models.get_model(request.auth.tenant, id)

    def probe() -> Data[ModelTest]:
        probed = probe_model(request.auth, model)
        reply, error = (probed.text, None) if probed.ok else (None, probed.text)
        return Data(data=ModelTest(ok=probed.ok, reply=reply, error=error))

    if (idempotency_key := ticket_for(request)) is None:
        return probe()
    return Data[ModelTest].model_validate_json(
        idempotency.prepare_and_run_once(request.auth, idempotency_key, probe, Data.model_dump_json)
    )
