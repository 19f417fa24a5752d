"""Between a definition and its form. Only a field whose text was changed is read, so the rest stay exact."""

import re
from collections.abc import Mapping
from typing import Any

from handrail_server.agents.definition import Compaction, Definition
from handrail_server.dashboard.views.agents.settings import SETTINGS, Setting
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.tenants.refusals import Invalid

OTHER_MODEL = "other_model"
"""The field for a model that the list can't know of, since a worker may serve any name."""

BLANK = Definition.model_construct(name="")

_EMPTIED: dict[str, Any] = {"tools": [], "dynamic.max_agents": None}
"""What an empty field means, where that is not the setting's default."""


def texts_of(definition: Definition) -> dict[str, str]:
    data = definition.model_dump(mode="json")
    # While compaction is off, its fields show what turning it on would give.
    groups = data | {"compaction": data["compaction"] or Compaction().model_dump()}
    texts = {}
    for key, setting in SETTINGS.items():
        group, _, inner = key.partition(".")
        value = groups[group][inner] if inner else data[key]
        texts[key] = "" if value is None and setting.kind.control != "switch" else setting.kind.show(value)
    return texts


def edits_in(form: Form, base: Definition) -> dict[str, str]:
    """The fields that were sent with other text than `base` gave them."""
    edits = {
        key: form[key]
        for key, text in texts_of(base).items()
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
                changes.setdefault(group, {})[inner] = _read(SETTINGS[key], text)
            elif key != "compaction":
                changes[key] = _read(SETTINGS[key], text)
        except Invalid as fault:
            faults |= fault.fields
    if "compaction" in edits:
        changes["compaction"] = changes.get("compaction", {}) if edits["compaction"] == "on" else None
    elif "compaction" in changes and base.compaction is None:
        faults["compaction"] = ["Turn this on, or the sizes that you changed below have no effect."]
    if faults:
        raise Invalid(faults)
    return changes


def marked(form: Form, refusal: Invalid) -> Draft:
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


def _read(setting: Setting, text: str) -> Any:
    if text.strip():
        return setting.kind.read(setting.key, text)
    if setting.key in _EMPTIED:
        return _EMPTIED[setting.key]
    group, _, inner = setting.key.partition(".")
    defaults = BLANK.model_dump() | {"compaction": Compaction().model_dump()}
    return defaults[group][inner] if inner else defaults[group]


def _as_browsers_send(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
