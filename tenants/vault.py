"""A tenant's credentials, which are written and never read back, and the models that use them."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet
from django.utils import timezone

from handrail_server.tenants import audit, hints
from handrail_server.tenants.lookup import find
from handrail_server.tenants.models import Credential, Tenant, VaultModel
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.shared_secrets import seal_to_store
from handrail_server.tenants.strict import changed_keys, parse, suggest
from handrail_server.tenants.vault_schema import CredentialChange, NewCredential, WrittenModel, origin_of, read_model

MOVE_WINDOW = timedelta(minutes=15)
"""How long after it is entered again a credential may be pointed at another origin."""

_AS_WRITTEN = [name for name in WrittenModel.model_fields if name not in ("credential", "default")]

_ASKED_FOR_LIMITS = "openai-compatible"
"""Such an endpoint is asked once, and again with another key, since it may have refused the first."""

_LONG_SECRET = 20
"""Four characters of a shorter secret would be a real part of it."""


def create_credential(actor: Actor, name: str, secret: str) -> Credential:
    actor.require(Permission.ADMINISTER)
    new = parse(NewCredential, {"name": name, "secret": secret})
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        credential = Credential(tenant=actor.tenant)
        _name_credential(credential, new.name)
        _enter(credential, new.secret)
        credential.save()
        audit.record(actor, "credential.create", f"credential:{credential.id}", name=credential.name)
    return credential


def update_credential(actor: Actor, id: int, *, name: str | None = None, secret: str | None = None) -> Credential:
    """Rename it, or enter its secret again: to rotate it, or before pointing it at another origin."""
    actor.require(Permission.ADMINISTER)
    change = parse(CredentialChange, {"name": name, "secret": secret})
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        changed = []
        if change.name and change.name != credential.name:
            _name_credential(credential, change.name)
            changed.append("name")
        if change.secret:
            _enter(credential, change.secret)
            credential.movable_until = timezone.now() + MOVE_WINDOW if credential.origin else None
            credential.vault_models.filter(provider=_ASKED_FOR_LIMITS).update(ask_limits_at=0)
            changed.append("secret")
        if changed:
            credential.save()
            audit.record(actor, "credential.update", f"credential:{id}", name=credential.name, changed=changed)
    return credential


def delete_credential(actor: Actor, id: int) -> None:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        credential = get_credential(actor.tenant, id)
        if users := sorted(credential.vault_models.values_list("name", flat=True)):
            raise Conflict(
                f"These models use the credential: {', '.join(users)}. Change or delete them first.", models=users
            )
        if users := sorted(credential.mcp_servers.values_list("name", flat=True)):
            raise Conflict(
                f"These MCP servers use the credential: {', '.join(users)}. Change or delete them first.",
                mcp_servers=users,
            )
        if credential.search_endpoints.exists():
            raise Conflict("Web search uses the credential. Change or delete that first.", search=True)
        audit.record(actor, "credential.delete", f"credential:{id}", name=credential.name)
        credential.delete()


def get_credential(tenant: Tenant, id: int) -> Credential:
    return find(Credential.objects.all(), tenant, id, "credential")


def list_credentials(actor: Actor) -> QuerySet[Credential]:
    actor.require(Permission.INSPECT)
    return Credential.objects.filter(tenant=actor.tenant).order_by("name")


def create_model(actor: Actor, data: dict[str, Any]) -> VaultModel:
    actor.require(Permission.ADMINISTER)
    new = read_model(data)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        model = VaultModel(tenant=actor.tenant)
        _save_model(actor, model, new)
        audit.record(actor, "model.create", f"model:{model.id}", **new.model_dump(exclude={"script"}))
    return model


def update_model(actor: Actor, id: int, data: dict[str, Any]) -> VaultModel:
    """Change only the keys given."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        model = get_model(actor.tenant, id)
        old = as_written(model)
        new = read_model(data, old)
        if new.name != old.name:
            advice = "can't be changed, since agents and live runs know the model by it. Add another model instead."
            raise Invalid.field("name", advice)
        if changed := changed_keys(old.model_dump(), new.model_dump()):
            _save_model(actor, model, new)
            audit.record(actor, "model.update", f"model:{id}", changed=changed, **new.model_dump(exclude={"script"}))
    return model


def delete_model(actor: Actor, id: int) -> None:
    """Agents may go on naming it, since a model worker can serve the same name."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        model = get_model(actor.tenant, id)
        audit.record(actor, "model.delete", f"model:{id}", name=model.name)
        model.delete()


def get_model(tenant: Tenant, id: int) -> VaultModel:
    return find(VaultModel.objects.select_related("credential"), tenant, id, "model")


def list_models(tenant: Tenant) -> QuerySet[VaultModel]:
    return VaultModel.objects.filter(tenant=tenant).select_related("credential").order_by("name")


def as_written(model: VaultModel) -> WrittenModel:
    data = {column: getattr(model, column) for column in _AS_WRITTEN}
    credential = model.credential.name if model.credential else None
    return WrittenModel.model_validate({**data, "credential": credential, "default": model.is_default})


def credential_named(tenant: Tenant, name: str) -> Credential:
    credentials = Credential.objects.filter(tenant=tenant)
    if credential := credentials.filter(name=name).first():
        return credential
    # The name isn't repeated: people paste the secret itself into this field.
    advice = suggest(name, credentials.values_list("name", flat=True))
    raise Invalid.field("credential", f"must be the name of a stored credential. {advice}")


def require_bindable(credential: Credential, origin: str, user: Model) -> None:
    """Without this an admin could read any secret, by pointing whatever uses it, `user`, at their own host."""
    if credential.origin in ("", origin):
        return
    bound = f"'{credential.name}' is bound to {credential.origin}"
    users: list[Any] = [*credential.vault_models.all(), *credential.mcp_servers.all()]
    others = sorted(other.name for other in users if other != user)
    others += ["web search" for endpoint in credential.search_endpoints.all() if endpoint != user]
    if others:
        raise Invalid.field(
            "credential",
            f"{bound}, for {', '.join(others)}. To send it to {origin}, enter it again as a new credential.",
        )
    if not credential.movable_until or credential.movable_until < timezone.now():
        raise Invalid.field("credential", f"{bound}. To send it to {origin}, enter it again first.")


def bind(actor: Actor, credential: Credential, origin: str, user: Model) -> None:
    """Call it inside the transaction that saves `user`."""
    require_bindable(credential, origin, user)
    if credential.origin != origin:
        credential.origin, credential.movable_until = origin, None
        credential.save()
        audit.record(actor, "credential.bind", f"credential:{credential.id}", name=credential.name, origin=origin)


def _name_credential(credential: Credential, name: str) -> None:
    if Credential.objects.filter(tenant_id=credential.tenant_id, name=name).exists():
        raise Invalid.field("name", f"a credential is already called '{name}'. Choose another name.")
    credential.name = name


def _enter(credential: Credential, secret: str) -> None:
    credential.sealed_secret = seal_to_store(secret)
    credential.last_four = secret[-4:] if len(secret) >= _LONG_SECRET else ""


def _save_model(actor: Actor, model: VaultModel, new: WrittenModel) -> None:
    others = VaultModel.objects.filter(tenant=actor.tenant).exclude(id=model.id)
    if others.filter(name=new.name).exists():
        raise Invalid.field("name", f"a model is already called '{new.name}'. Choose another name.")
    earlier_credential = model.credential_id
    model.credential = credential_named(actor.tenant, new.credential) if new.credential else None
    if model.credential:
        bind(actor, model.credential, origin_of(new.provider, new.base_url), model)
    if new.default:
        others.filter(is_default=True).update(is_default=False, updated_at=timezone.now())
    if is_another := (model.provider, model.model_id, model.base_url) != (new.provider, new.model_id, new.base_url):
        model.endpoint_limits = {}
    if is_another or model.credential_id != earlier_credential:
        model.ask_limits_at = 0 if new.provider == _ASKED_FOR_LIMITS else None
    values = new.model_dump() | {"script": new.plain_script()}
    for column in _AS_WRITTEN:
        setattr(model, column, values[column])
    model.is_default = new.default
    model.save()
