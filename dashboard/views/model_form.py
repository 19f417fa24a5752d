"""The form that adds a vault model, or changes one."""

import json
import re
from collections.abc import Callable
from typing import Any

from django.db import transaction

from handrail_server.dashboard.presets import EXAMPLE_SCRIPT, PRESETS, Preset, preset_of
from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.faults import Faults
from handrail_server.dashboard.views.overtaking import Overtaken, fingerprints, require_unchanged
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.shown.terms import facts_of
from handrail_server.dashboard.views.typed_json import read_typed_json
from handrail_server.dashboard.views.typed_keys import credential_options, store_key, unused_name
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants import hints, vault
from handrail_server.tenants.models import Provider, VaultModel
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.strict import parse
from handrail_server.tenants.vault_schema import CredentialChange, read_model

_NUMBERS: dict[str, Callable[[str, str], object]] = {
    "context_tokens": numbers.whole_number,
    "output_tokens": numbers.whole_number,
    "input_usd_per_mtok": numbers.usd,
    "output_usd_per_mtok": numbers.usd,
    "max_concurrency": numbers.whole_number,
}
_ECHOED = ("name", "model_id", "base_url", "api", "credential", "script", "default", *_NUMBERS)
"""Every field but the key."""
_SECRET_IN_URL = re.compile(r"(?<=//)[^?#]*@|^[^/?#]*@|[?#].*", re.DOTALL)
"""A user and password, or a query. Both are refused, and either may hold a key."""


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault.get_model(visit.tenant, id)
    key = _preset_key(visit, model)
    context = {
        "model": model,
        "facts": facts_of(model) if model else [],
        "presets": PRESETS,
        "preset_key": key,
        "preset": PRESETS[key],
        "draft": visit.draft if visit.draft.form else Draft(values=_values(visit, key, model)),
        "credentials": credential_options(visit.actor),
    }
    return Page("vault/model.html", f"Edit {model.name}" if model else "Add a model", "vault", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault.get_model(visit.tenant, id)
    echoed = {field: form[field] for field in (*_ECHOED, "seen")}
    echoed |= {"had_key": "yes" if form["key"] else "", "base_url": _SECRET_IN_URL.sub("", form["base_url"][:4000])}
    try:
        with transaction.atomic():
            hints.config_changed(visit.tenant.id)
            if model:
                model = vault.get_model(visit.tenant, model.id)
                require_unchanged(form["seen"], _stored(model))
            data = _model_data(visit, form, model)
            name = read_model(data).name
            if form["key"].strip() and data["provider"] != Provider.SCRIPTED:
                data["credential"] = store_key(visit.actor, name[:90], form["key"]).name
            if model:
                vault.update_model(visit.actor, model.id, data)
            else:
                vault.create_model(visit.actor, data)
    except Overtaken as overtaken:
        return Again(visit.here(), overtaken.draft("model", echoed))
    except Invalid as refusal:
        fields = {field: field for field in _ECHOED} | {"secret": "key"}
        return Again(visit.here(), refused("model", echoed, refusal, fields))
    return Done(visit.url("vault"), f"{'Saved' if model else 'Added'} {name}.")


def _preset_key(visit: Visit, model: VaultModel | None) -> str:
    if (asked := visit.query.get("preset", "")) in PRESETS:
        return asked
    return preset_of(model) if model else next(iter(PRESETS))


def _values(visit: Visit, key: str, model: VaultModel | None) -> dict[str, str]:
    preset, models = PRESETS[key], vault.list_models(visit.tenant)
    price = "0" if preset.is_local else ""
    fresh = {
        "base_url": preset.base_url,
        "script": EXAMPLE_SCRIPT,
        "input_usd_per_mtok": price,
        "output_usd_per_mtok": price,
    }
    if model is None:
        name = unused_name(key, set(models.values_list("name", flat=True)))
        return fresh | {"name": name, "default": "" if models.filter(is_default=True).exists() else "on"}
    stored = _stored(model)
    if key != preset_of(model):  # One endpoint's key, limits and prices say nothing of another's.
        return fresh | {"name": model.name, "default": stored["default"], "seen": fingerprints(stored)}
    return stored | {"seen": fingerprints(stored)}


def _stored(model: VaultModel) -> dict[str, str]:
    written = vault.as_written(model).model_dump(mode="json", exclude={"script"})
    script = "" if model.script is None else json.dumps(model.script, indent=2, ensure_ascii=False)
    texts = {field: "" if value is None else str(value) for field, value in written.items()}
    return texts | {"default": "on" if model.is_default else "", "script": script}


def _model_data(visit: Visit, form: Form, model: VaultModel | None) -> dict[str, Any]:
    """Every key, so that an edit clears what its provider has no field for."""
    preset, faults = PRESETS[_preset_key(visit, model)], Faults()
    data: dict[str, Any] = {
        "name": model.name if model else form["name"],
        "provider": preset.provider,
        "default": bool(form["default"]),
        **{field: faults.read(read, field, form[field]) for field, read in _NUMBERS.items()},
    }
    if preset.provider == Provider.SCRIPTED:
        kept_id = model.model_id if model and model.provider == Provider.SCRIPTED else ""
        script = faults.read(read_typed_json, "script", form["script"]) if form["script"].strip() else None
        data |= {"model_id": kept_id, "base_url": None, "api": None, "credential": None, "script": script}
    else:
        data |= _endpoint(preset, form, model, faults)
    if preset.needs_window and data["context_tokens"] is None:
        faults.add("context_tokens", f"is required, since {preset.label} cuts a longer prompt silently.")
    faults.check(read_model, data, {"name": "model"})
    if not model and "name" not in faults.fields and vault.list_models(visit.tenant).filter(name=data["name"].strip()):
        faults.add("name", "is taken by another model.")
    faults.refuse()
    return data


def _endpoint(preset: Preset, form: Form, model: VaultModel | None, faults: Faults) -> dict[str, Any]:
    has_key, base_url = bool(form["key"].strip()), form["base_url"].strip()
    replaced = model.credential.name if model and model.credential else ""
    if has_key:
        faults.read(parse, CredentialChange, {"secret": form["key"]})
    if has_key and form["credential"] not in ("", replaced):
        faults.add("credential", "Enter a key or pick a stored one, not both.")
    if preset.needs_key and not has_key and not form["credential"] and base_url in ("", preset.base_url):
        faults.add("secret", f"{preset.label} needs a key.")
    return {
        "model_id": form["model_id"],
        "base_url": base_url or None,
        "api": (form["api"] or None) if preset.apis else None,
        "credential": form["credential"] or None,
        "script": None,
    }
