"""The two forms for an agent's definition: one with a field for each setting, and one with YAML."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any, cast

from django.http import QueryDict

from handrail.wire import SERVED_AGENT
from handrail_server.agents.definition import Compaction, Definition
from handrail_server.agents.files.typed_yaml import read_typed_yaml
from handrail_server.agents.serializers import parse_agent
from handrail_server.agents.yaml_text import InvalidYaml, write_yaml
from handrail_server.dashboard.pages.agents.fields import FIELDS
from handrail_server.dashboard.pages.base.forms import merging
from handrail_server.dashboard.pages.base.forms.fields import CodeField, MultiPickerField, Text
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.tenants.base.errors import Invalid, RequestError

_WHEN_EMPTY: dict[str, Any] = {"tools": [], "dynamic.max_agents": None, "retry.on_status": None}
"""The settings for which an empty field doesn't simply stand for the default."""
_ALWAYS_SHOWN = ("name", "description", "system_prompt", "model", "tools")
"""The YAML has these keys even when they are at their defaults."""
_PICKED_LISTS = [key for key, field in FIELDS.items() if isinstance(field, MultiPickerField)]


def settings_of(definition: Definition) -> dict[str, Any]:
    """The value of each field."""
    data = definition.model_dump(mode="json")
    # While compaction is off, its fields show what turning it on would give.
    groups = data | {"compaction": data["compaction"] or Compaction().model_dump()}
    settings = {key: group[name] for key in FIELDS for group, name in [_locate(groups, key)]}
    return settings | {"compaction": data["compaction"] is not None}


def _locate(data: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The dict that holds the setting with this dotted path, and its key in that dict."""
    group, _, name = key.rpartition(".")
    return data.setdefault(group, {}) if group else data, name


DEFAULTS = settings_of(Definition.model_construct(name=""))


class EditorForm(Form):
    """What both forms have in common."""

    has_draft = False
    """Whether it shows changes that are valid but not saved."""

    @property
    def is_pending(self) -> bool:
        return self.has_draft or super().is_pending

    @property
    def agent_changes(self) -> dict[str, Any]:
        """The changes as the keys of a `PUT`."""
        return self.changes


class SettingsForm(EditorForm):
    def __init__(self, posted: QueryDict | None = None, definition: Definition | None = None) -> None:
        """Without a definition, the form creates an agent."""
        stored = settings_of(definition) if definition else None
        super().__init__(posted, stored=stored, initial=dict(DEFAULTS))
        self.fields = copy.deepcopy(dict(FIELDS))

    def propose(self, base: Definition, draft: Definition) -> None:
        """Shows a draft as though it had been typed when `base` was current, so saving it finds any clash since."""
        before, after, stored = settings_of(base), settings_of(draft), self.initial
        self.proposed = {key: value for key, value in after.items() if value not in (before[key], stored[key])}
        self.initial = {**stored, **{key: before[key] for key in self.proposed}}
        self.has_draft = bool(self.proposed)

    def clean(self) -> dict[str, Any]:
        for key, value in self.cleaned_data.items():
            if key in _WHEN_EMPTY or not (value in (None, []) or (isinstance(value, str) and not value.strip())):
                continue
            self.cleaned_data[key] = DEFAULTS[key]
        settings = super().clean()
        sizes = [key for key in settings if key.startswith("compaction.") and settings[key] != self.initial[key]]
        if sizes and not (settings["compaction"] or self.initial["compaction"]):
            self.add_error("compaction", "Turn this on, or the sizes that you changed below have no effect.")
        return settings

    @property
    def changes(self) -> dict[str, Any]:
        """The changes, nested as the actions take them. A new agent's leave out the defaults."""
        changed = {key: value for key, value in super().changes.items() if self.is_edit or value != DEFAULTS[key]}
        nested: dict[str, Any] = {} if self.is_edit else {"name": ""}
        for key in changed.keys() - {"compaction"}:
            group, name = _locate(nested, key)
            group[name] = changed[key]
        if "compaction" in changed:
            nested["compaction"] = nested.get("compaction", {}) if changed["compaction"] else None
        return nested

    def add_refusal(self, error: RequestError) -> None:
        if isinstance(error, Invalid):
            error = Invalid(dict(self._reword(path, " ".join(texts)) for path, texts in error.fields.items()))
        super().add_refusal(error)

    def _reword(self, path: str, text: str) -> tuple[str, list[str]]:
        # An error about a combination of settings has no path. Its text begins with the setting that is affected.
        if path == "body" and (setting := re.split(r"[^\w.]", text)[0]) in FIELDS:
            return setting, [f"`{setting}`{text.removeprefix(setting)}"]
        key, _, position = path.rpartition(".")
        if key in _PICKED_LISTS and position.isdecimal() and self.cleaned_data.get(key):
            item = f"`{str(self.cleaned_data[key][int(position)])[:100]}`"
            return key, [f"{item} {text}" if text.startswith("must ") else f"{item}: {text}"]
        return path, [text]


class _YamlField(CodeField):
    """A whole definition. Two people's edits are merged setting by setting."""

    clashes: list[merging.Clash]
    """The clashes of the latest merge."""

    def parse(self, text: str) -> dict[str, Any]:
        try:
            return _read_yaml(text)
        except Invalid as error:
            raise Invalid.field("yaml", _explain(error)) from None

    def to_text(self, value: Any) -> str:
        return yaml_of(Definition.model_validate(value))

    def merge(self, base: str, mine: str, theirs: str) -> tuple[Text, bool]:
        if base in (mine, theirs):
            return super().merge(base, mine, theirs)
        own = _read_yaml(mine)
        try:
            before, other = _read_yaml(base), _read_yaml(theirs)
        except Invalid:  # One of them is over a limit that has since been lowered.
            return super().merge(base, mine, theirs)
        merged, self.clashes = merge_definitions(before, own, other)
        return _write_definition(merged), bool(self.clashes)


class YamlForm(EditorForm):
    yaml = _YamlField(
        "Definition as YAML",
        unlabelled=True,
        hint="A setting that you leave out gets its default. Comments are not kept.",
    )

    def __init__(self, posted: QueryDict | None, definition: Definition) -> None:
        super().__init__(posted, stored={"yaml": definition.model_dump(mode="json")})
        self._yaml = cast(_YamlField, self.fields["yaml"])
        self._yaml.clashes = []

    @property
    def agent_changes(self) -> dict[str, Any]:
        return cast(dict[str, Any], self.changes.get("yaml", {}))

    @property
    def clashes(self) -> dict[str, str]:
        """Of the other person's version, this shows only the settings that clash."""
        whole = super().clashes
        theirs: dict[str, Any] = {}
        for path, value in self._clashing_settings() if whole else ():
            group = theirs
            for key in path[:-1]:
                group = group.setdefault(key, {})
            group[path[-1]] = value
        return {"yaml": write_yaml(theirs)} if theirs else whole

    def hidden_values(self) -> Iterator[tuple[str, str]]:
        yield from super().hidden_values()
        yield from (("clashed", json.dumps(path)) for path, _ in self._clashing_settings())

    def _clashing_settings(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        """The path and the stored value of each setting that has clashed, in this attempt to save or an earlier one."""
        earlier = cast(QueryDict, self.data).getlist("clashed") if self.is_bound else []
        # A key that the other person removed is shown by what is left around it.
        paths = (each.path[:-1] if each.theirs is merging.MISSING else each.path for each in self._yaml.clashes)
        named = {*earlier, *map(json.dumps, paths)}

        def search(data: dict[str, Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
            for key, value in data.items():
                if json.dumps(path := (*above, key)) in named:
                    yield path, value
                elif isinstance(value, dict):
                    yield from search(value, path)

        return search(self.initial["yaml"] if named else {}, ())

    def add_refusal(self, error: RequestError) -> None:
        super().add_refusal(Invalid.field("yaml", _explain(error)) if isinstance(error, Invalid) else error)


def yaml_of(definition: Definition) -> str:
    return _write_definition(definition.model_dump(mode="json"))


def _write_definition(data: dict[str, Any]) -> str:
    """Leaves out the many settings that are at their defaults. `data` may be invalid, if it comes from a merge."""
    shown = dict(data)
    for key in FIELDS:
        group, _, name = key.rpartition(".")
        # Left out, a served agent's retries would be read as 0.
        is_needed = key == "retry.max_retries" and (data["model"] or "").startswith(SERVED_AGENT)
        if group and data[group] and data[group][name] == DEFAULTS[key] and not is_needed:
            shown[group] = {other: value for other, value in shown[group].items() if other != name}
    unset = DEFAULTS | {"compaction": None}
    return write_yaml(
        {key: value for key, value in shown.items() if key in _ALWAYS_SHOWN or value != unset.get(key, {})}
    )


def _read_yaml(text: str) -> dict[str, Any]:
    """Parses a full definition. A setting that the text leaves out gets its default."""
    if not isinstance(data := read_typed_yaml(text, ("agents", 0)).data, dict):
        raise Invalid.field("body", "The YAML must be keys with values, such as `name: support`.")
    if "policy" in data:
        raise Invalid.field(
            "body", "The policy is not part of a version. Remove `policy` here, and edit it on the Policy tab."
        )
    return parse_agent(data).definition()


def merge_definitions(
    base: dict[str, Any], mine: dict[str, Any], theirs: dict[str, Any]
) -> tuple[dict[str, Any], list[merging.Clash]]:
    """Merges as `SettingsForm` does. It changes its arguments."""
    for key in _PICKED_LISTS:
        places = [_locate(each, key) for each in (base, mine, theirs)]
        before, own, other = (group[name] for group, name in places)
        if (own and other) or None not in (before, own, other):
            picked = merging.merge_members(before or [], own, other)
            for group, name in places:
                group[name] = picked
    if mine["compaction"] and theirs["compaction"]:
        base["compaction"] = base["compaction"] or Compaction().model_dump()
    return merging.merge(base, mine, theirs)


def _explain(error: Invalid) -> str:
    if isinstance(error, InvalidYaml):
        return f"Line {error.line}: {error.cause}"
    errors = ((path, " ".join(texts)) for path, texts in error.fields.items())
    return "; ".join(text if path == "body" else f"`{path}`: {text}" for path, text in errors)
