"""The Vault page, and the forms for its models and credentials. No secret is ever sent back to the browser."""

from typing import Any

from django.db import transaction

from handrail.providers import SCRIPTED
from handrail_server.dashboard.model_presets import PRESETS
from handrail_server.dashboard.pages.base.forms.credential_fields import credential_options, store_secret
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.edit_conflicts import StaleForm, require_unchanged
from handrail_server.dashboard.pages.base.responses import Page, Partial, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.vault.forms import (
    ECHOED_FIELDS,
    SECRET_IN_URL,
    chosen_preset,
    initial_values,
    read_model_form,
    stored_values,
)
from handrail_server.dashboard.pages.vault.presenters import (
    model_facts,
    show_credentials,
)
from handrail_server.runs.tasks.probes import probe_model
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import credentials, vault_models
from handrail_server.tenants.vault.schema import parse_model


def vault_page(visit: Visit) -> Page:
    models = visit.paginate(vault_models.list_models(visit.tenant))
    context: dict[str, Any] = {"models": models, "model_rows": [(model, model_facts(model)) for model in models]}
    if visit.actor.may(Permission.INSPECT):
        stored = visit.paginate(credentials.list_credentials(visit.actor), parameter="credentials")
        context |= {"credentials": stored, "credential_rows": show_credentials(visit, list(stored))}
    return Page("vault/page.html", "Vault", "vault", context, ("vault/model_list.html", "vault/credential_list.html"))


def model_editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault_models.get_model(visit.tenant, id)
    key = chosen_preset(visit, model)
    context = {
        "model": model,
        "facts": model_facts(model) if model else [],
        "presets": PRESETS,
        "preset_key": key,
        "preset": PRESETS[key],
        "draft": visit.draft if visit.draft.form else Draft(values=initial_values(visit, key, model)),
        "credentials": credential_options(visit.actor),
    }
    return Page("vault/model.html", f"Edit {model.name}" if model else "Add a model", "vault", context)


def save_model(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault_models.get_model(visit.tenant, id)
    echoed = {field: form[field] for field in (*ECHOED_FIELDS, "seen")}
    echoed |= {"had_key": "yes" if form["key"] else "", "base_url": SECRET_IN_URL.sub("", form["base_url"][:4000])}
    try:
        with transaction.atomic():
            # This locks the tenant's row, so nobody can change the model between the check and the update.
            pubsub.config_changed(visit.tenant.id)
            if model:
                model = vault_models.get_model(visit.tenant, model.id)
                require_unchanged(form["seen"], stored_values(model))
            data = read_model_form(visit, form, model)
            name = parse_model(data).name
            if form["key"].strip() and data["provider"] != SCRIPTED:
                data["credential"] = store_secret(visit.actor, name[:90], form["key"]).name
            if model:
                vault_models.update_model(visit.actor, model.id, data)
            else:
                vault_models.create_model(visit.actor, data)
    except StaleForm as conflict:
        return Redisplay(visit.here(), conflict.draft("model", echoed))
    except Invalid as error:
        fields = {field: field for field in ECHOED_FIELDS} | {"secret": "key"}
        return Redisplay(visit.here(), draft_with_errors("model", echoed, error, fields))
    return Redirect(visit.url("vault"), f"{'Saved' if model else 'Added'} {name}.")


def make_default(visit: Visit, form: Form, id: int) -> Redirect:
    model = vault_models.update_model(visit.actor, id, {"default": True})
    return Redirect(visit.url("vault"), f"Agents that name no model now use {model.name}.")


def test_model(visit: Visit, form: Form, id: int) -> Redirect:
    """Makes a small call to the model, and shows the outcome as a toast. With JavaScript, the partial below is used."""
    model = vault_models.get_model(visit.tenant, id)
    result = probe_model(visit.actor, model)
    notice = f"{model.name} {'answered' if result.ok else 'failed'}: {result.text[:500]}"
    return Redirect(visit.url("vault"), notice, failed=not result.ok)


def test_model_partial(visit: Visit, id: int) -> Partial:
    return Partial(
        "vault/test_result.html", {"result": probe_model(visit.actor, vault_models.get_model(visit.tenant, id))}
    )


def delete_model(visit: Visit, form: Form, id: int) -> Redirect:
    vault_models.delete_model(visit.actor, id)
    return Redirect(visit.url("vault"), "Deleted the model.")


def credential_editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else credentials.get_credential(visit.tenant, id)
    context = {
        "credential": show_credentials(visit, [stored])[0] if stored else None,
        "draft": visit.draft if visit.draft.form else Draft(values={"name": stored.name if stored else ""}),
        "move_minutes": credentials.MOVE_WINDOW.seconds // 60,
    }
    return Page("vault/credential.html", f"Rotate {stored.name}" if stored else "Add a credential", "vault", context)


def save_credential(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    secret = form["secret"].strip()
    try:
        if id is None:
            created = credentials.create_credential(visit.actor, form["name"], secret)
            return Redirect(visit.url("vault"), f"Added {created.name}.")
        name = credentials.update_credential(visit.actor, id, name=form["name"], secret=secret or None).name
    except Invalid as error:
        echoed = {"name": form["name"], "had_key": "yes" if secret else ""}
        return Redisplay(
            visit.here(), draft_with_errors("credential", echoed, error, {"name": "name", "secret": "secret"})
        )
    return Redirect(visit.url("vault"), f"Rotated {name}." if secret else f"Saved {name}. Its secret is unchanged.")


def delete_credential(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        credentials.delete_credential(visit.actor, id)
    except Conflict as in_use:
        return Redirect(visit.url("vault"), in_use.message, failed=True)
    return Redirect(visit.url("vault"), "Deleted the credential.")
