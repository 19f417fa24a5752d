"""Routes for the vault: credentials, and the models that use them."""

from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from ninja import Body, Query, Router
from pydantic import Field

from handrail.providers import MODEL_PROVIDERS
from handrail_server.agents.config.cache import stored_model_spec
from handrail_server.agents.config.model_specs import LimitSource
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import (
    idempotency_key_of,
    idempotent,
    prepare_and_respond_once,
)
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import LIVE, Data, Deleted
from handrail_server.runs.tasks.probes import ProbeResult, probe_model
from handrail_server.tenants import models
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import credentials, vault_models
from handrail_server.tenants.vault.schema import CredentialChange, NewCredential, WrittenModel

router = Router(tags=["vault"])

# An enum, because the OpenAPI document has a named schema for it. A type checker can't read one built at run time.
if TYPE_CHECKING:
    Provider = str
else:
    Provider = StrEnum("Provider", {name: name for name in MODEL_PROVIDERS})


class Credential(TimestampedSchema):
    name: str
    last_four: Annotated[str, Field(description="Empty for a secret of under 20 characters.")]
    origin: Annotated[str, Field(description="The only origin that it is sent to. Empty until it is used.")]


class Effective(ResponseSchema):
    """The limits and the price that apply to the model's calls, and where each comes from."""

    context_tokens: int
    context_tokens_source: LimitSource
    output_tokens: int
    output_tokens_source: LimitSource
    price_source: Literal["vault", "catalogue", "unpriced"]


class Model(TimestampedSchema):
    name: str
    provider: Provider
    model_id: str
    base_url: str | None
    api: Literal["chat", "responses"] | None = None
    region: str | None = None
    project: str | None = None
    deployment: str | None = None
    api_version: str | None = None
    credential: str | None
    context_tokens: int | None
    output_tokens: int | None
    input_usd_per_mtok: str | None
    output_usd_per_mtok: str | None
    cache_read_usd_per_mtok: str | None = None
    cache_write_usd_per_mtok: str | None = None
    max_concurrency: int | None
    reads: list[str] | None
    fallbacks: list[str]
    script: list[dict[str, Any]] | None
    default: bool
    effective: Annotated[Effective, LIVE]


class ModelTest(ResponseSchema):
    ok: bool
    reply: str | None
    error: str | None


@router.get("/credentials", response=Page[Credential])
def list_credentials(request: Request, paging: Query[OptionalPaging]) -> Page[Credential]:
    rows, meta = paginate(credentials.list_credentials(request.auth), paging)
    return Page(data=[Credential.model_validate(row) for row in rows], meta=meta)


@router.post("/credentials", response={201: Data[Credential]})
@idempotent
def create_credential(request: Request, body: NewCredential) -> Data[Credential]:
    """The secret is stored encrypted, and no route returns it."""
    return Data(data=Credential.model_validate(credentials.create_credential(request.auth, body.name, body.secret)))


@router.get("/credentials/{int:id}", response=Data[Credential])
def get_credential(request: Request, id: int) -> Data[Credential]:
    request.auth.require(Permission.INSPECT)
    return Data(data=Credential.model_validate(credentials.get_credential(request.auth.tenant, id)))


@router.put("/credentials/{int:id}", response=Data[Credential])
def update_credential(request: Request, id: int, body: CredentialChange) -> Data[Credential]:
    """Renames the credential, or replaces its secret.

    Send the secret again to rotate it, and also before you use the credential with another origin.
    """
    credential = credentials.update_credential(request.auth, id, name=body.name, secret=body.secret)
    return Data(data=Credential.model_validate(credential))


@router.delete("/credentials/{int:id}", response=Deleted)
def delete_credential(request: Request, id: int) -> Deleted:
    """Returns 409 while models use the credential, and lists their names in `models`."""
    credentials.delete_credential(request.auth, id)
    return Deleted()


@router.get("/models", response=Page[Model])
def list_models(request: Request, paging: Query[OptionalPaging]) -> Page[Model]:
    request.auth.require(Permission.READ)
    rows, meta = paginate(vault_models.list_models(request.auth.tenant), paging)
    return Page(data=[_serialize_model(row) for row in rows], meta=meta)


@router.post("/models", response={201: Data[Model]})
@idempotent
def create_model(request: Request, body: Body[Annotated[dict[str, Any], documented_as(WrittenModel)]]) -> Data[Model]:
    """`credential` is the name of a stored credential."""
    return Data(data=_serialize_model(vault_models.create_model(request.auth, body)))


@router.get("/models/{int:id}", response=Data[Model])
def get_model(request: Request, id: int) -> Data[Model]:
    request.auth.require(Permission.READ)
    return Data(data=_serialize_model(vault_models.get_model(request.auth.tenant, id)))


_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenModel))]


@router.put("/models/{int:id}", response=Data[Model])
def update_model(request: Request, id: int, body: Body[_Change]) -> Data[Model]:
    """Changes only the keys that the body has."""
    return Data(data=_serialize_model(vault_models.update_model(request.auth, id, body)))


@router.delete("/models/{int:id}", response=Deleted)
def delete_model(request: Request, id: int) -> Deleted:
    """Returns 409 while other models fall back to this one, and lists their names in `models`."""
    vault_models.delete_model(request.auth, id)
    return Deleted()


@router.post("/models/{int:id}/test", response=Data[ModelTest])
def test_model(request: Request, id: int) -> Data[ModelTest]:
    """Makes one short call to the model. Returns 200 whether or not the call works, and `ok` says which."""
    request.auth.require(Permission.ADMINISTER)
    model = vault_models.get_model(request.auth.tenant, id)

    def respond(result: ProbeResult) -> Data[ModelTest]:
        reply, error = (result.text, None) if result.ok else (None, result.text)
        return Data(data=ModelTest(ok=result.ok, reply=reply, error=error))

    probe = partial(probe_model, request.auth, model)
    return prepare_and_respond_once(request.auth, idempotency_key_of(request), Data[ModelTest], probe, respond)


def _serialize_model(model: models.VaultModel) -> Model:
    spec = stored_model_spec(model)
    effective = Effective(
        context_tokens=spec.context.tokens,
        context_tokens_source=spec.context.source,
        output_tokens=spec.output.tokens,
        output_tokens_source=spec.output.source,
        price_source=spec.price_source,
    )
    written = vault_models.as_written(model).model_dump() | {"script": model.script, "effective": effective}
    return Model.model_validate(dict(TimestampedSchema.model_validate(model)) | written)
