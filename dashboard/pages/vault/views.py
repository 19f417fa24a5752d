"""The Vault page, and the forms for its models and credentials. No secret is ever sent back to the browser."""

from typing import Any

from django.http import QueryDict

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.model_presets import PRESETS
from handrail_server.dashboard.pages.base.forms.credential_fields import store_secret
from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.vault.forms import CredentialForm, ModelForm
from handrail_server.dashboard.pages.vault.presenters import (
    TestedModel,
    default_warning,
    model_facts,
    show_credentials,
    show_models,
)
from handrail_server.runs.tasks.probes import probe_model
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import credentials, vault_models


def vault_page(visit: Visit) -> Page:
    models = visit.paginate(vault_models.list_models(visit.tenant))
    context: dict[str, Any] = {"models": models, "model_rows": show_models(visit, list(models))}
    if visit.actor.may(Permission.INSPECT):
        stored = visit.paginate(credentials.list_credentials(visit.actor), parameter="credentials")
        context |= {"credentials": stored, "credential_rows": show_credentials(visit, list(stored))}
    return Page("vault/page.html", "Vault", "vault", context, ("vault/model_list.html", "vault/credential_list.html"))


def model_editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault_models.get_model(visit.tenant, id)
    form = visit.submitted_as(ModelForm) or ModelForm(visit, model)
    if model and model.is_default:
        form.fit_field("default", hint=f"If you switch it off, {default_warning(current_config(visit.tenant.id))}")
    context = {"model": model, "facts": model_facts(model) if model else [], "presets": PRESETS, "form": form}
    return Page("vault/model.html", f"Edit {model.name}" if model else "Add a model", "vault", context)


def save_model(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    with tenant_locked(visit.tenant.id):
        model = None if id is None else vault_models.get_model(visit.tenant, id)
        with submitting(form := ModelForm(visit, model, posted), visit.here()) as changes:
            if key := changes.pop("key"):
                changes["credential"] = store_secret(visit.actor, form.cleaned_data["name"][:90], key).name
            if model:
                saved = vault_models.update_model(visit.actor, model.id, changes)
            else:
                saved = vault_models.create_model(visit.actor, changes)
    notice = f"{'Saved' if model else 'Added'} {saved.name}."
    if not model and posted.get("default") and not saved.is_default:
        notice += f" It is not the default, because someone has chosen {visit.default_model} meanwhile."
    return Redirect(visit.url("vault"), notice)


def make_default(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    model = vault_models.update_model(visit.actor, id, {"default": True})
    return Redirect(visit.url_with_same_query("vault"), f"Agents that name no model now use {model.name}.")


def test_model(visit: Visit, posted: QueryDict, id: int) -> Redisplay:
    """Makes a small call to the model, and shows the outcome in the model's row."""
    result = probe_model(visit.actor, vault_models.get_model(visit.tenant, id))
    return Redisplay(visit.url_with_same_query("vault"), result=TestedModel(id, result.ok, result.text))


def delete_model(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    model = vault_models.get_model(visit.tenant, id)
    vault_models.delete_model(visit.actor, id)
    return Redirect(visit.url("vault"), f"Deleted {model.name}.{' There is no default model now.' * model.is_default}")


def credential_editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else credentials.get_credential(visit.tenant, id)
    context = {
        "credential": show_credentials(visit, [stored])[0] if stored else None,
        "form": visit.submitted_as(CredentialForm) or CredentialForm(stored),
        "move_minutes": credentials.MOVE_WINDOW.seconds // 60,
    }
    return Page("vault/credential.html", f"Rotate {stored.name}" if stored else "Add a credential", "vault", context)


def save_credential(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else credentials.get_credential(visit.tenant, id)
    with submitting(CredentialForm(stored, posted), visit.here()) as changes:
        if stored is None:
            return Redirect(visit.url("vault"), f"Added {credentials.create_credential(visit.actor, **changes).name}.")
        secret = changes["secret"] or None
        name = credentials.update_credential(visit.actor, stored.id, name=changes.get("name"), secret=secret).name
    return Redirect(visit.url("vault"), f"Rotated {name}." if secret else f"Saved {name}. Its secret is unchanged.")


def delete_credential(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    try:
        credentials.delete_credential(visit.actor, id)
    except Conflict as in_use:
        return Redirect(visit.url("vault"), in_use.message, failed=True)
    return Redirect(visit.url("vault"), "Deleted the credential.")
