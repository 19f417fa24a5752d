"""Prepares the agent form and the diff between two versions for their templates."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any, Literal

from handrail.wire import covers_model
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import AgentVersion
from handrail_server.dashboard.pages.agents.fields import COMMON, GROUPS, Group
from handrail_server.dashboard.pages.agents.forms import (
    BLANK,
    OTHER_MODEL,
    form_values,
    yaml_of,
)
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.formatting import common_prefix_length
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.vault import vault_models
from handrail_server.workers.presence import presence

_CONTEXT_LINES = 3
_MAX_LINES = 1000
"""How many lines of each text are compared, after their common start and end. Matching takes quadratic time."""


@dataclass(frozen=True)
class ShownGroup:
    group: Group
    customised: int
    """How many of the group's settings differ from their defaults."""
    is_open: bool


def editor_context(visit: Visit, definition: Definition, version: int) -> dict[str, Any]:
    """`version` is 0 for a new agent. A group is open if it has an error or an unsaved edit."""
    stored, defaults, draft = form_values(definition), form_values(BLANK), visit.draft.of("agent")
    values = {**stored, "version": str(version), **draft.values}
    field_groups = []
    for group in GROUPS:
        keys = [setting.key for setting in group.settings]
        is_open = any(key in draft.errors or values[key] != stored[key] for key in keys)
        if any(key.startswith("model_settings.") for key in keys):
            is_open = is_open or bool(values.get(OTHER_MODEL))
        field_groups.append(ShownGroup(group, sum(stored[key] != defaults[key] for key in keys), is_open))
    models = _model_options(visit, definition.model, values["model"])
    if not version and not draft.values and not models["model_in_use"] and models["has_models"]:
        values["model"] = models["models"][1][0]  # The vault has no default, so a new agent gets the first model.
    return models | {
        "draft": replace(draft, values=values),
        "common": COMMON,
        "field_groups": field_groups,
    }


def _model_options(visit: Visit, saved_model: str | None, chosen: str) -> dict[str, Any]:
    """The options of the Model field, and whether anything serves the model that the agent would use."""

    def label(name: str) -> str:
        return f"{name} (scripted)" if name in visit.scripted_models else name

    stored = dict(vault_models.list_models(visit.tenant).values_list("name", "is_default"))
    workers = [worker for worker in presence(visit.actor).workers if worker.serves_models]
    default = next((name for name in stored if stored[name]), None)
    models = {name: label(name) for name in stored}
    for name in sorted(name for worker in workers for name in worker.model_names or () if "*" not in name):
        models.setdefault(name, f"{name} (from a worker)")
    for other in filter(None, (saved_model, chosen)):
        models.setdefault(other, f"{other} (not in the vault)")
    in_use = saved_model or default
    is_served = in_use in stored or bool(in_use and any(covers_model(w.model_names, in_use) for w in workers))
    options = [("", f"The default: {label(default)}" if default else "The default (none is set)"), *models.items()]
    return {"models": options, "model_in_use": in_use, "model_is_served": is_served, "has_models": bool(models)}


@dataclass(frozen=True)
class VersionRow:
    row: AgentVersion
    changed: list[str]
    """The keys that differ from the previous version."""


@dataclass(frozen=True)
class DiffLine:
    """A line of a diff, in three parts. The middle one is highlighted."""

    kind: Literal["same", "removed", "added"]
    start: str
    changed_part: str = ""
    end: str = ""


@dataclass(frozen=True)
class Diff:
    hunks: list[list[DiffLine]]
    is_cut: bool
    """Whether the texts differ over more than `_MAX_LINES`, so that only the beginning is shown."""


def keys_changed_between(before: AgentVersion, after: AgentVersion) -> list[str]:
    old, new = (Definition.model_validate(each.definition).model_dump(mode="json") for each in (before, after))
    return changed_keys(old, new)


def diff_versions(before: AgentVersion | None, after: AgentVersion) -> Diff:
    old, new = (yaml_of(Definition.model_validate(each.definition)) if each else "" for each in (before, after))
    return _diff_lines(old, new)


def _diff_lines(before: str, after: str) -> Diff:
    old, new = before.split("\n")[:-1], after.split("\n")[:-1]
    skipped = max(common_prefix_length(old, new) - _CONTEXT_LINES, 0)
    old, new = old[skipped:], new[skipped:]
    if common_end := max(common_prefix_length(old[::-1], new[::-1]) - _CONTEXT_LINES, 0):
        old, new = old[:-common_end], new[:-common_end]
    hunks = []
    for steps in SequenceMatcher(None, old[:_MAX_LINES], new[:_MAX_LINES]).get_grouped_opcodes(_CONTEXT_LINES):
        hunk: list[DiffLine] = []
        for step, old_from, old_to, new_from, new_to in steps:
            removed, added = old[old_from:old_to], new[new_from:new_to]
            hunk += [DiffLine("same", line) for line in removed] if step == "equal" else _replaced_lines(removed, added)
        hunks.append(hunk)
    return Diff(hunks, max(len(old), len(new)) > _MAX_LINES)


def _replaced_lines(removed: list[str], added: list[str]) -> list[DiffLine]:
    if len(removed) != len(added):
        return [DiffLine("removed", line) for line in removed] + [DiffLine("added", line) for line in added]
    pairs = list(zip(removed, added, strict=True))
    return [_highlighted_line("removed", old, new) for old, new in pairs] + [
        _highlighted_line("added", new, old) for old, new in pairs
    ]


def _highlighted_line(kind: Literal["removed", "added"], line: str, other: str) -> DiffLine:
    """Highlights where the line differs. A prompt's paragraph is one line, so a changed word is otherwise hard to
    find.
    """
    start = common_prefix_length(line, other)
    end = len(line) - common_prefix_length(line[start:][::-1], other[start:][::-1])
    return DiffLine(kind, line[:start], line[start:end], line[end:])
