"""Converts between a vault model and its form. The chosen preset decides which fields the form has."""

import json
import re
from collections.abc import Callable
from typing import Any

from handrail.providers import SCRIPTED
from handrail_server.dashboard.model_presets import EXAMPLE_SCRIPT, PRESETS, Preset, preset_of
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.credential_fields import unused_name
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors, Form
from handrail_server.dashboard.pages.base.forms.edit_conflicts import fingerprints
from handrail_server.dashboard.pages.base.forms.parsing import read_json_field
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.models import VaultModel
from handrail_server.tenants.vault import vault_models
from handrail_server.tenants.vault.schema import CredentialChange, parse_model

_NUMBERS: dict[str, Callable[[str, str], object]] = {
    "context_tokens": parsing.whole_number,
    "output_tokens": parsing.whole_number,
    "input_usd_per_mtok": parsing.usd,
    "output_usd_per_mtok": parsing.usd,
    "max_concurrency": parsing.whole_number,
}
ECHOED_FIELDS = ("name", "model_id", "base_url", "api", "credential", "script", "default", *_NUMBERS)
"""The fields that a refused form is shown again with: all but the API key."""
SECRET_IN_URL = re.compile(r"(?<=//)[^?#]*@|^[^/?#]*@|[?#].*", re.DOTALL)
"""A URL's user and password, or its query. A base URL may have neither, and they aren't echoed, as they may hold a
key.
"""


def chosen_preset(visit: Visit, model: VaultModel | None) -> str:
    if (asked := visit.query.get("preset", "")) in PRESETS:
        return asked
    return preset_of(model) if model else next(iter(PRESETS))


def initial_values(visit: Visit, key: str, model: VaultModel | None) -> dict[str, str]:
    preset, models = PRESETS[key], vault_models.list_models(visit.tenant)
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
    stored = stored_values(model)
    if key != preset_of(model):  # The old provider's key, limits and prices don't apply to the new one.
        return fresh | {"name": model.name, "default": stored["default"], "seen": fingerprints(stored)}
    return stored | {"seen": fingerprints(stored)}


def stored_values(model: VaultModel) -> dict[str, str]:
    written = vault_models.as_written(model).model_dump(mode="json", exclude={"script"})
    script = "" if model.script is None else json.dumps(model.script, indent=2, ensure_ascii=False)
    texts = {field: "" if value is None else str(value) for field, value in written.items()}
    return texts | {"default": "on" if model.is_default else "", "script": script}


def read_model_form(visit: Visit, form: Form, model: VaultModel | None) -> dict[str, Any]:
    """The model's settings. Every key is present, so that changing the provider clears those that no longer apply."""
    preset, errors = PRESETS[chosen_preset(visit, model)], FieldErrors()
    data: dict[str, Any] = {
        "name": model.name if model else form["name"],
        "provider": preset.provider,
        "default": bool(form["default"]),
        **{field: errors.read(read, field, form[field]) for field, read in _NUMBERS.items()},
    }
    if preset.provider == SCRIPTED:
        kept_id = model.model_id if model and model.provider == SCRIPTED else ""
        script = errors.read(read_json_field, "script", form["script"]) if form["script"].strip() else None
        data |= {"model_id": kept_id, "base_url": None, "api": None, "credential": None, "script": script}
    else:
        data |= _endpoint(preset, form, model, errors)
    if preset.needs_window and data["context_tokens"] is None:
        errors.add("context_tokens", f"is required, since {preset.label} cuts a longer prompt silently.")
    errors.check(parse_model, data, {"name": "model"})
    if (
        not model
        and "name" not in errors.fields
        and vault_models.list_models(visit.tenant).filter(name=data["name"].strip())
    ):
        errors.add("name", "is taken by another model.")
    errors.raise_if_any()
    return data


def _endpoint(preset: Preset, form: Form, model: VaultModel | None, errors: FieldErrors) -> dict[str, Any]:
    has_key, base_url = bool(form["key"].strip()), form["base_url"].strip()
    replaced = model.credential.name if model and model.credential else ""
    if has_key:
        errors.read(parse, CredentialChange, {"secret": form["key"]})
    if has_key and form["credential"] not in ("", replaced):
        errors.add("credential", "Enter a key or pick a stored one, not both.")
    if preset.needs_key and not has_key and not form["credential"] and base_url in ("", preset.base_url):
        errors.add("secret", f"{preset.label} needs a key.")
    return {
        "model_id": form["model_id"],
        "base_url": base_url or None,
        "api": (form["api"] or None) if preset.apis else None,
        "credential": form["credential"] or None,
        "script": None,
    }
