"""The form that adds a vault model, or changes one."""

import itertools
import json
import re
from collections.abc import Callable
from typing import Any

from django.db import transaction

from dashboard.views import numbers
from dashboard.views.drafts import Draft, Form, refused
from dashboard.views.page import Again, Done, Page
from dashboard.views.presets import EXAMPLE_SCRIPT, PRESETS, Preset, preset_of
from dashboard.views.shown.terms import facts_of
from dashboard.views.visit import Visit
from handrail.text import deeper_than, read_json
from tenants import vault
from tenants.models import Provider, VaultModel
from tenants.refusals import Invalid
from tenants.roles import Permission
from tenants.vault_schema import read_model

_SCRIPT_DEPTH = 64
_NUMBERS: dict[str, Callable[[str, str], object]] = {
    "context_tokens": numbers.whole_number,
    "output_tokens": numbers.whole_number,
    "input_usd_per_mtok": numbers.usd,
    "output_usd_per_mtok": numbers.usd,
    "max_concurrency": numbers.whole_number,
}
_ECHOED = ("name", "model_id", "base_url", "credential", "script", "default", *_NUMBERS)
"""Every field but the key."""
_SECRET_IN_URL = re.compile(r"(?<=//)[^?#]*@|^[^/?#]*@|[?#].*", re.DOTALL)
"""A user and password, or a query. Both are refused, and either may hold a key."""


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault.get_model(visit.tenant, id)
    key = _preset_key(visit, model)
    stored = [(name, name) for name in vault.list_credentials(visit.actor).values_list("name", flat=True)]
    context = {
        "model": model,
        "facts": facts_of(model) if model else [],
        "presets": PRESETS,
        "preset_key": key,
        "preset": PRESETS[key],
        "draft": visit.draft if visit.draft.form else Draft(values=_values(visit, key, model)),
        "credentials": [("", "None"), *stored] if stored else [],
    }
    return Page("vault/model.html", f"Edit {model.name}" if model else "Add a model", "vault", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    model = None if id is None else vault.get_model(visit.tenant, id)
    try:
        data = _model_data(PRESETS[_preset_key(visit, model)], form, model)
        name = read_model(data).name
        with transaction.atomic():
            if form["key"].strip() and data["provider"] != Provider.SCRIPTED:
                taken = set(vault.list_credentials(visit.actor).values_list("name", flat=True))
                credential = vault.create_credential(visit.actor, _unused(f"{name[:90]}-key", taken), form["key"])
                data["credential"] = credential.name
            if model:
                vault.update_model(visit.actor, model.id, data)
            else:
                vault.create_model(visit.actor, data)
    except Invalid as refusal:
        echoed = {field: form[field] for field in _ECHOED}
        echoed |= {"had_key": "yes" if form["key"] else "", "base_url": _SECRET_IN_URL.sub("", form["base_url"][:4000])}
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
        name = _unused(key, set(models.values_list("name", flat=True)))
        return fresh | {"name": name, "default": "" if models.filter(is_default=True).exists() else "on"}
    own = {"name": model.name, "default": "on" if model.is_default else ""}
    if key != preset_of(model):  # One endpoint's key, limits and prices say nothing of another's.
        return fresh | own
    written = vault.as_written(model).model_dump(mode="json", exclude={"script"}, exclude_none=True)
    script = "" if model.script is None else json.dumps(model.script, indent=2, ensure_ascii=False)
    return {field: str(value) for field, value in written.items()} | own | {"script": script}


def _model_data(preset: Preset, form: Form, model: VaultModel | None) -> dict[str, Any]:
    """Every key, so that an edit clears what its provider has no field for."""
    data: dict[str, Any] = {
        "name": model.name if model else form["name"],
        "provider": preset.provider.value,
        "default": bool(form["default"]),
        **{field: read(field, form[field]) for field, read in _NUMBERS.items()},
    }
    if preset.provider == Provider.SCRIPTED:
        kept_id = model.model_id if model and model.provider == Provider.SCRIPTED else ""
        return data | {"model_id": kept_id, "base_url": None, "credential": None, "script": _script(form["script"])}
    has_key, base_url = bool(form["key"].strip()), form["base_url"].strip()
    replaced = model.credential.name if model and model.credential else ""
    if has_key and form["credential"] not in ("", replaced):
        raise Invalid.field("credential", "Enter a key or pick a stored one, not both.")
    if preset.needs_key and not has_key and not form["credential"] and base_url in ("", preset.base_url):
        raise Invalid.field("secret", f"{preset.label} needs a key.")
    if preset.needs_window and data["context_tokens"] is None:
        raise Invalid.field("context_tokens", f"is required, since {preset.label} cuts a longer prompt silently.")
    endpoint = {"model_id": form["model_id"], "base_url": base_url or None, "credential": form["credential"] or None}
    return data | endpoint | {"script": None}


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
