"""The vault: models, and the credentials that they use."""

import itertools
from typing import Any

from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Count

from dashboard.views.drafts import Draft, Form, refused
from dashboard.views.page import Again, Done, Page, Part
from dashboard.views.presets import EXAMPLE_SCRIPT, PRESETS, Preset
from dashboard.views.visit import Visit
from handrail.text import deeper_than, read_json
from runs.tasks.probes import probe_model
from tenants import vault
from tenants.models import Provider
from tenants.refusals import Conflict, Invalid
from tenants.roles import Permission
from tenants.vault_schema import read_model

_PER_PAGE = 50
_SCRIPT_DEPTH = 64
_ECHOED = ("name", "model_id", "base_url", "credential", "script", "default")
"""Every field but the key."""


def contents(visit: Visit) -> Page:
    context: dict[str, Any] = {
        "models": Paginator(vault.list_models(visit.tenant).defer("script"), _PER_PAGE).get_page(
            visit.number("page") or 1
        )
    }
    if visit.actor.may(Permission.INSPECT):
        credentials = vault.list_credentials(visit.actor).annotate(
            model_count=Count("vault_models", distinct=True), server_count=Count("mcp_servers", distinct=True)
        )
        context["credentials"] = Paginator(credentials, _PER_PAGE).get_page(visit.number("credentials") or 1)
    return Page("vault/page.html", "Vault", "vault", context, ("vault/models.html", "vault/credentials.html"))


def new_model(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    key, preset = _preset(visit)
    models = vault.list_models(visit.tenant)
    fresh = {
        "name": _unused(key, set(models.values_list("name", flat=True))),
        "base_url": preset.base_url,
        "script": EXAMPLE_SCRIPT,
        "default": "" if models.filter(is_default=True).exists() else "on",
    }
    stored = [(each.name, each.name) for each in vault.list_credentials(visit.actor)]
    context = {
        "presets": PRESETS,
        "preset_key": key,
        "preset": preset,
        "draft": visit.draft if visit.draft.form else Draft(values=fresh),
        "credentials": [("", "None: use the key above"), *stored] if stored else [],
    }
    return Page("vault/new_model.html", "Add a model", "vault", context)


def add_model(visit: Visit, form: Form) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    try:
        data = _model_data(_preset(visit)[1], form)
        name = read_model(data).name
        with transaction.atomic():
            if form["key"].strip() and data["provider"] != Provider.SCRIPTED:
                taken = set(vault.list_credentials(visit.actor).values_list("name", flat=True))
                credential = vault.create_credential(visit.actor, _unused(f"{name[:90]}-key", taken), form["key"])
                data["credential"] = credential.name
            vault.create_model(visit.actor, data)
    except Invalid as refusal:
        echoed = {field: form[field] for field in _ECHOED} | {"had_key": "yes" if form["key"] else ""}
        fields = {field: field for field in _ECHOED} | {"secret": "key"}
        return Again(visit.here(), refused("model", echoed, refusal, fields))
    return Done(visit.url("vault"), f"Added {name}.")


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


def delete_credential(visit: Visit, form: Form, id: int) -> Done:
    try:
        vault.delete_credential(visit.actor, id)
    except Conflict as in_use:
        return Done(visit.url("vault"), in_use.message, failed=True)
    return Done(visit.url("vault"), "Deleted the credential.")


def _preset(visit: Visit) -> tuple[str, Preset]:
    key = visit.query["preset"] if visit.query.get("preset") in PRESETS else next(iter(PRESETS))
    return key, PRESETS[key]


def _model_data(preset: Preset, form: Form) -> dict[str, Any]:
    data = {"name": form["name"], "provider": preset.provider.value, "default": bool(form["default"])}
    if preset.provider == Provider.SCRIPTED:
        return data | {"script": _script(form["script"])}
    has_key, base_url = bool(form["key"].strip()), form["base_url"].strip()
    if has_key and form["credential"]:
        raise Invalid.field("credential", "Enter a key or pick a stored one, not both.")
    if preset.needs_key and not has_key and not form["credential"] and base_url in ("", preset.base_url):
        raise Invalid.field("secret", f"{preset.label} needs a key.")
    return data | {"model_id": form["model_id"], "base_url": base_url or None, "credential": form["credential"] or None}


def _script(text: str) -> Any:
    try:
        script = read_json(text) if text.strip() else None
    except ValueError as error:
        raise Invalid.field("script", f"is not valid JSON: {error}") from None
    if deeper_than(script, _SCRIPT_DEPTH):
        raise Invalid.field("script", "is nested too deeply")
    return script


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
