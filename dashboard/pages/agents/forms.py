"""Converts between an agent's definition and its two forms: the one with fields, and the one with YAML.

Only fields whose text was changed are parsed. So a value that the form can't show exactly stays as it is.
"""

import re
from collections.abc import Mapping
from typing import Any

from handrail_server.agents import actions
from handrail_server.agents.definition import Compaction, Definition
from handrail_server.agents.files.typed_yaml import read_typed_yaml
from handrail_server.agents.serializers import parse_agent
from handrail_server.agents.yaml_text import InvalidYaml, write_yaml
from handrail_server.dashboard.pages.agents.fields import SETTINGS, Setting
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import changed_keys

OTHER_MODEL = "other_model"
"""The free-text field for a model that isn't in the list. A worker may serve a model of any name."""
BLANK = Definition.model_construct(name="")
"""A definition with every setting at its default."""
_WHEN_EMPTY: dict[str, Any] = {"tools": [], "dynamic.max_agents": None}
"""The value of an empty field, for the settings where that is not the default."""
_ALWAYS_SHOWN = ("name", "description", "system_prompt", "model", "tools")
"""The YAML has these keys even when they are at their defaults."""


def form_values(definition: Definition) -> dict[str, str]:
    """The text of each field."""
    data = definition.model_dump(mode="json")
    # While compaction is off, its fields show what turning it on would give.
    groups = data | {"compaction": data["compaction"] or Compaction().model_dump()}
    texts = {}
    for key, setting in SETTINGS.items():
        group, _, subkey = key.partition(".")
        value = groups[group][subkey] if subkey else data[key]
        texts[key] = "" if value is None and setting.kind.control != "switch" else setting.kind.show(value)
    return texts


def edited_fields(form: Form, base: Definition) -> dict[str, str]:
    """The posted fields whose text differs from that of `base`."""
    edits = {
        key: form[key]
        for key, text in form_values(base).items()
        if key in form and _normalize_line_breaks(form[key]) != _normalize_line_breaks(text)
    }
    return edits | ({"model": form[OTHER_MODEL]} if form.get(OTHER_MODEL, "").strip() else {})


def read_edits(edits: Mapping[str, str], base: Definition) -> dict[str, Any]:
    """Parses edited fields into the changes that `update_agent` takes."""
    changes: dict[str, Any] = {}
    errors: dict[str, list[str]] = {}
    for key, text in edits.items():
        group, _, subkey = key.partition(".")
        try:
            if subkey:
                changes.setdefault(group, {})[subkey] = _read_setting(SETTINGS[key], text)
            elif key != "compaction":
                changes[key] = _read_setting(SETTINGS[key], text)
        except Invalid as error:
            errors |= error.fields
    if "compaction" in edits:
        changes["compaction"] = changes.get("compaction", {}) if edits["compaction"] == "on" else None
    elif "compaction" in changes and base.compaction is None:
        errors["compaction"] = ["Turn this on, or the sizes that you changed below have no effect."]
    if errors:
        raise Invalid(errors)
    return changes


def draft_with_field_errors(form: Form, error: Invalid) -> Draft:
    """Puts each of the definition's errors beside the field that it is about."""
    errors: dict[str, str] = {}
    problems = []
    for path, texts in error.fields.items():
        text = re.sub(r"^(Input|String|List) should", "must", " ".join(texts))
        # An error about a combination of settings has no path. Its text begins with the setting that is affected.
        setting_path = next(iter(re.findall(r"^[\w.]+", text)), "") if path == "body" else path
        if not (keys := [key for key in SETTINGS if f"{setting_path}.".startswith(f"{key}.")]):
            problems.append(text if path == "body" else f"{path}: {text}")
            continue
        key = max(keys, key=len)
        if path == "body":
            text = f"`{setting_path}`{text.removeprefix(setting_path)}"
        elif (subkey := path.removeprefix(f"{key}.")) != path:
            text = f"Item {int(subkey) + 1} {text}" if subkey.isdecimal() else f"At {subkey}: {text}"
        errors.setdefault(OTHER_MODEL if key == "model" and form.get(OTHER_MODEL) else key, text)
    return Draft("agent", dict(form), errors, " ".join(problems), error.status)


def yaml_of(definition: Definition) -> str:
    """The definition as YAML, without the many settings that are at their defaults."""
    everything, non_default = (
        definition.model_dump(mode="json"),
        definition.model_dump(mode="json", exclude_defaults=True),
    )
    return write_yaml(
        {key: non_default.get(key, everything[key]) for key in everything if key in non_default or key in _ALWAYS_SHOWN}
    )


def read_yaml_form(text: str) -> dict[str, Any]:
    """Parses a full definition. A setting that the text leaves out gets its default."""
    if not isinstance(data := read_typed_yaml(text, ("agents", 0)).data, dict):
        raise Invalid.field("body", "The YAML must be keys with values, such as `name: support`.")
    if "policy" in data:
        raise Invalid.field(
            "body", "The policy is not part of a version. Remove `policy` here, and edit it on the Policy tab."
        )
    return parse_agent(data).definition()


def yaml_on_top_of(changes: Mapping[str, Any], newer: Definition) -> str:
    """After a conflict: the YAML of the newer version, with the member's changes applied to it."""
    merged = {**newer.model_dump(mode="json"), **changes}
    try:
        return yaml_of(parse_agent(merged))
    except Invalid:  # The two edits contradict each other. The next save will explain how.
        return write_yaml(merged)


def explain_yaml_error(error: Invalid) -> str:
    if isinstance(error, InvalidYaml):
        return f"Line {error.line}: {error.cause}"
    errors = ((path, " ".join(texts)) for path, texts in error.fields.items())
    return "; ".join(text if path == "body" else f"`{path}`: {text}" for path, text in errors)


def conflict_draft(form: str, values: Mapping[str, str], base: Definition, conflict: actions.VersionConflict) -> Draft:
    """The form after a conflict. `values` must be the edits on top of the newer version, so that saving undoes
    nothing.
    """
    changed = changed_keys(base.model_dump(mode="json"), conflict.definition.model_dump(mode="json"))
    what = f" It differs in {', '.join(f'`{key}`' for key in changed)}." if changed else ""
    advice = "Your edits are now shown on top of it. Check them, and save again."
    values = {**values, "version": str(conflict.version)}
    return Draft(form, values, problem=f"{conflict.message}{what} {advice}", status=conflict.status)


def _read_setting(setting: Setting, text: str) -> Any:
    if text.strip():
        return setting.kind.read(setting.key, text)
    if setting.key in _WHEN_EMPTY:
        return _WHEN_EMPTY[setting.key]
    group, _, subkey = setting.key.partition(".")
    defaults = BLANK.model_dump() | {"compaction": Compaction().model_dump()}
    return defaults[group][subkey] if subkey else defaults[group]


def _normalize_line_breaks(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
