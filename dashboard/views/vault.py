"""The vault: models, and the credentials that they use."""

from typing import Any

from django.core.paginator import Paginator

from handrail_server.dashboard.views.credentials import show_credentials
from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Done, Page, Part
from handrail_server.dashboard.views.shown.terms import facts_of
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs.tasks.probes import probe_model
from handrail_server.tenants import vault
from handrail_server.tenants.roles import Permission

_PER_PAGE = 50


def contents(visit: Visit) -> Page:
    models = Paginator(vault.list_models(visit.tenant), _PER_PAGE).get_page(visit.number("page") or 1)
    context: dict[str, Any] = {"models": models, "model_rows": [(model, facts_of(model)) for model in models]}
    if visit.actor.may(Permission.INSPECT):
        stored = Paginator(vault.list_credentials(visit.actor), _PER_PAGE).get_page(visit.number("credentials") or 1)
        context |= {"credentials": stored, "credential_rows": show_credentials(visit, list(stored))}
    return Page("vault/page.html", "Vault", "vault", context, ("vault/models.html", "vault/credentials.html"))


def make_default(visit: Visit, form: Form, id: int) -> Done:
    model = vault.update_model(visit.actor, id, {"default": True})
    return Done(visit.url("vault"), f"Agents that name no model now use {model.name}.")


def test_model(visit: Visit, form: Form, id: int) -> Done:
    model = vault.get_model(visit.tenant, id)
    probed = probe_model(visit.actor, model)
    notice = f"{model.name} {'answered' if probed.ok else 'failed'}: {probed.text[:500]}"
    return Done(visit.url("vault"), notice, failed=not probed.ok)


def test_model_in_place(visit: Visit, id: int) -> Part:
    return Part("vault/probed.html", {"probed": probe_model(visit.actor, vault.get_model(visit.tenant, id))})


def delete_model(visit: Visit, form: Form, id: int) -> Done:
    vault.delete_model(visit.actor, id)
    return Done(visit.url("vault"), "Deleted the model.")
