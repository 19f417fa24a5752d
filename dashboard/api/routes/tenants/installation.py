"""The installation's policy, shared workers, keys and audit log."""

from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail_server.agents import installation
from handrail_server.agents.serializers import with_agent_names
from handrail_server.dashboard.api.conventions.authentication import OwnerKey, OwnerRequest
from handrail_server.dashboard.api.conventions.etags import WithEtag
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, Paging, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import Data, Deleted, Saved
from handrail_server.dashboard.api.routes.agents.policy import TaggedPolicy, saved_policy
from handrail_server.dashboard.api.routes.agents.tools import Tool, Worker, show_tool, show_worker
from handrail_server.dashboard.api.routes.tenants.api_keys import CreatedKey, Key
from handrail_server.dashboard.api.routes.tenants.audit import AuditEntry
from handrail_server.policies.schema import WrittenPolicy
from handrail_server.tenants import audit
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.keys import api_keys
from handrail_server.workers import presence

router = Router(tags=["installation"], auth=OwnerKey(), by_alias=True)

_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenPolicy))]
_Prices = Annotated[dict[str, Any], documented_as(installation.Prices)]


class SharedWorker(Worker):
    calls: Annotated[int, Field(description="That it holds now, for all tenants together.")]


class TaggedPrices(installation.Prices, WithEtag):
    pass


@router.get("/installation/policy", response=Data[TaggedPolicy])
def get_installation_policy(request: OwnerRequest) -> Data[TaggedPolicy]:
    return Data(data=TaggedPolicy(**dict(with_agent_names(installation.stored_policy(), {}))))


@router.put("/installation/policy", response=Saved[TaggedPolicy])
def update_installation_policy(request: OwnerRequest, body: Body[_Change]) -> Saved[TaggedPolicy]:
    """Changes only the keys given. It binds every agent of every tenant at once, and no tenant can loosen it."""
    return saved_policy(None, installation.update_policy(request.auth, body))


@router.get("/installation/prices", response=Data[TaggedPrices])
def get_installation_prices(request: OwnerRequest) -> Data[TaggedPrices]:
    return Data(data=TaggedPrices(prices=installation.stored_prices().prices))


@router.put("/installation/prices", response=Data[TaggedPrices])
def set_installation_prices(request: OwnerRequest, body: Body[_Prices]) -> Data[TaggedPrices]:
    """What every tenant is charged for the models that workers serve under these names. It replaces the whole list."""
    installation.set_prices(request.auth, new := parse(installation.Prices, body))
    return Data(data=TaggedPrices(prices=new.prices))


@router.get("/installation/workers", response=Data[list[SharedWorker]])
def list_shared_workers(request: OwnerRequest) -> Data[list[SharedWorker]]:
    connected = [pulse for pulse in presence.shared_workers() if pulse.is_connected]
    return Data(data=[SharedWorker(**dict(show_worker(pulse.worker)), calls=pulse.calls) for pulse in connected])


@router.get("/installation/tools", response=Data[list[Tool]])
def list_shared_tools(request: OwnerRequest) -> Data[list[Tool]]:
    return Data(data=[show_tool(listed) for listed in presence.shared_tools()])


@router.delete("/installation/tools/{name}", response=Deleted)
def forget_shared_tool(request: OwnerRequest, name: str) -> Deleted:
    """409 while a shared worker serves it. Calls that wait for it get an error."""
    presence.forget_shared_tool(request.auth, name)
    return Deleted()


@router.get("/installation/keys", response=Page[Key])
def list_installation_keys(request: OwnerRequest, paging: Query[OptionalPaging]) -> Page[Key]:
    rows, meta = paginate(api_keys.list_installation_keys(request.auth), paging)
    return Page(data=[Key.model_validate(row) for row in rows], meta=meta)


@router.post("/installation/keys", response={201: Data[CreatedKey]})
@idempotent
def create_installation_key(request: OwnerRequest, body: api_keys.NewInstallationKey) -> Data[CreatedKey]:
    """Another owner's key, or a shared worker's."""
    row, secret = api_keys.create_installation_key(request.auth, body.name, body.role)
    return Data(data=CreatedKey(**dict(Key.model_validate(row)), key=secret))


@router.delete("/installation/keys/{int:id}", response=Data[Key])
def revoke_installation_key(request: OwnerRequest, id: int) -> Data[Key]:
    return Data(data=Key.model_validate(api_keys.revoke_installation_key(request.auth, id)))


@router.get("/installation/audit", response=Page[AuditEntry])
def list_installation_audit_entries(request: OwnerRequest, paging: Query[Paging]) -> Page[AuditEntry]:
    """What concerns no one tenant, newest first."""
    rows, meta = paginate(audit.list_installation_entries(request.auth), paging, by="-id")
    return Page(data=[AuditEntry.model_validate(row) for row in rows], meta=meta)
