"""Between a definition and its form. Only a field whose text was changed is read, so the rest stay exact."""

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
"""The field for a model that the list can't know of, since a worker may serve any name."""

BLANK = Definition.model_construct(name="")

_EMPTIED: dict[str, Any] = {"tools": [], "dynamic.max_agents": None}
"""What an empty field means, where that is not the setting's default."""


def form_values(definition: Definition) -> dict[str, str]:
    data = definition.model_dump(mode="json")
    # While compaction is off, its fields show what turning it on would give.
    groups = data | {"compaction": data["compaction"] or Compaction().model_dump()}
    texts = {}
    for key, setting in SETTINGS.items():
        group, _, inner = key.partition(".")
        value = groups[group][inner] if inner else data[key]
        texts[key] = "" if value is None and setting.kind.control != "switch" else setting.kind.show(value)
    return texts


def edited_fields(form: Form, base: Definition) -> dict[str, str]:
    """The fields that were sent with other text than `base` gave them."""
    edits = {
        key: form[key]
        for key, text in form_values(base).items()
        if key in form and _as_browsers_send(form[key]) != _as_browsers_send(text)
    }
    return edits | ({"model": form[OTHER_MODEL]} if form.get(OTHER_MODEL, "").strip() else {})


def read_edits(edits: Mapping[str, str], base: Definition) -> dict[str, Any]:
    """As `update_agent` takes them."""
    changes: dict[str, Any] = {}
    faults: dict[str, list[str]] = {}
    for key, text in edits.items():
        group, _, inner = key.partition(".")
        try:
            if inner:
                changes.setdefault(group, {})[inner] = _read_setting(SETTINGS[key], text)
            elif key != "compaction":
                changes[key] = _read_setting(SETTINGS[key], text)
        except Invalid as fault:
            faults |= fault.fields
    if "compaction" in edits:
        changes["compaction"] = changes.get("compaction", {}) if edits["compaction"] == "on" else None
    elif "compaction" in changes and base.compaction is None:
        faults["compaction"] = ["Turn this on, or the sizes that you changed below have no effect."]
    if faults:
        raise Invalid(faults)
    return changes


def draft_with_field_errors(form: Form, refusal: Invalid) -> Draft:
    """Puts each fault beside its field."""
    errors: dict[str, str] = {}
    problems = []
    for path, texts in refusal.fields.items():
        text = re.sub(r"^(Input|String|List) should", "must", " ".join(texts))
        # A fault between settings has no path, and begins with the one that can't take effect.
        blamed = next(iter(re.findall(r"^[\w.]+", text)), "") if path == "body" else path
        if not (keys := [key for key in SETTINGS if f"{blamed}.".startswith(f"{key}.")]):
            problems.append(text if path == "body" else f"{path}: {text}")
            continue
        key = max(keys, key=len)
        if path == "body":
            text = f"`{blamed}`{text.removeprefix(blamed)}"
        elif (inner := path.removeprefix(f"{key}.")) != path:
            text = f"Item {int(inner) + 1} {text}" if inner.isdecimal() else f"At {inner}: {text}"
        errors.setdefault(OTHER_MODEL if key == "model" and form.get(OTHER_MODEL) else key, text)
    return Draft("agent", dict(form), errors, " ".join(problems), refusal.status)


def _read_setting(setting: Setting, text: str) -> Any:
    if text.strip():
        return setting.kind.read(setting.key, text)
    if setting.key in _EMPTIED:
        return _EMPTIED[setting.key]
    group, _, inner = setting.key.partition(".")
    defaults = BLANK.model_dump() | {"compaction": Compaction().model_dump()}
    return defaults[group][inner] if inner else defaults[group]


def _as_browsers_send(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


_ALWAYS_SHOWN = ("name", "description", "system_prompt", "model", "tools")


def yaml_of(definition: Definition) -> str:
    """Without the many settings that are at their defaults."""
    whole, unusual = definition.model_dump(mode="json"), definition.model_dump(mode="json", exclude_defaults=True)
    return write_yaml({key: unusual.get(key, whole[key]) for key in whole if key in unusual or key in _ALWAYS_SHOWN})


def read_yaml_form(text: str) -> dict[str, Any]:
    """The whole definition: what the text leaves out goes back to its default."""
    if not isinstance(data := read_typed_yaml(text, ("agents", 0)).data, dict):
        raise Invalid.field("body", "It must be keys with values, such as `name: support`.")
    if "policy" in data:
        raise Invalid.field("body", "The policy is no part of a version. Take `policy` out, and edit it under Policy.")
    return parse_agent(data).definition()


def yaml_on_top_of(changes: Mapping[str, Any], newer: Definition) -> str:
    merged = {**newer.model_dump(mode="json"), **changes}
    try:
        return yaml_of(parse_agent(merged))
    except Invalid:  # The two edits don't go together, and the next save will say why.
        return write_yaml(merged)


def explain_yaml_error(refusal: Invalid) -> str:
    if isinstance(refusal, InvalidYaml):
        return f"Line {refusal.line}: {refusal.cause}"
    faults = ((path, " ".join(texts)) for path, texts in refusal.fields.items())
    return "; ".join(text if path == "body" else f"`{path}`: {text}" for path, text in faults)


def conflict_draft(form: str, values: Mapping[str, str], base: Definition, conflict: actions.VersionConflict) -> Draft:
    """`values` are the refused edits on top of the newer version, so that saving again undoes nothing else of it."""
    changed = changed_keys(base.model_dump(mode="json"), conflict.definition.model_dump(mode="json"))
    what = f" It differs in {', '.join(f'`{key}`' for key in changed)}." if changed else ""
    advice = "Your edits are now shown on top of it. Look them over, and save again."
    values = {**values, "version": str(conflict.version)}
    return Draft(form, values, problem=f"{conflict.message}{what} {advice}", status=conflict.status)
