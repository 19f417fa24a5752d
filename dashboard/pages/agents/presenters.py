"""The lines in which two texts differ, with a few around them."""

from collections.abc import Sequence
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
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.vault import vault_models
from handrail_server.workers.presence import presence

_AROUND = 3
_MOST_LINES = 1000
"""Of each text, between what the two begin and end with. Matching takes up to the square of it."""


@dataclass(frozen=True)
class Line:
    kind: Literal["same", "removed", "added"]
    start: str
    stressed: str = ""
    end: str = ""


@dataclass(frozen=True)
class Diff:
    hunks: list[list[Line]]
    is_cut: bool


def diff_lines(before: str, after: str) -> Diff:
    old, new = before.split("\n")[:-1], after.split("\n")[:-1]
    skipped = max(_shared(old, new) - _AROUND, 0)
    old, new = old[skipped:], new[skipped:]
    if spare := max(_shared(old[::-1], new[::-1]) - _AROUND, 0):
        old, new = old[:-spare], new[:-spare]
    hunks = []
    for steps in SequenceMatcher(None, old[:_MOST_LINES], new[:_MOST_LINES]).get_grouped_opcodes(_AROUND):
        hunk: list[Line] = []
        for step, old_from, old_to, new_from, new_to in steps:
            gone, come = old[old_from:old_to], new[new_from:new_to]
            hunk += [Line("same", line) for line in gone] if step == "equal" else _replaced(gone, come)
        hunks.append(hunk)
    return Diff(hunks, max(len(old), len(new)) > _MOST_LINES)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def _replaced(gone: list[str], come: list[str]) -> list[Line]:
    if len(gone) != len(come):
        return [Line("removed", line) for line in gone] + [Line("added", line) for line in come]
    pairs = list(zip(gone, come, strict=True))
    return [_stressed("removed", old, new) for old, new in pairs] + [_stressed("added", new, old) for old, new in pairs]


def _stressed(kind: Literal["removed", "added"], line: str, other: str) -> Line:
    """A paragraph of a prompt is one line, in which a changed word would be hard to find."""
    start = _shared(line, other)
    end = len(line) - _shared(line[start:][::-1], other[start:][::-1])
    return Line(kind, line[:start], line[start:end], line[end:])


@dataclass(frozen=True)
class FieldGroup:
    group: Group
    customised: int
    """How many of its settings differ from their defaults."""
    is_open: bool


def editor_context(visit: Visit, definition: Definition, version: int) -> dict[str, Any]:
    stored, usual, draft = form_values(definition), form_values(BLANK), visit.draft.of("agent")
    values = {**stored, "version": str(version), **draft.values}
    folds = []
    for group in GROUPS:
        keys = [setting.key for setting in group.settings]
        is_open = any(key in draft.errors or values[key] != stored[key] for key in keys)
        if any(key.startswith("model_settings.") for key in keys):
            is_open = is_open or bool(values.get(OTHER_MODEL))
        folds.append(FieldGroup(group, sum(stored[key] != usual[key] for key in keys), is_open))
    models = _model_options(visit, definition.model, values["model"])
    if not version and not draft.values and not models["model_in_use"] and models["has_models"]:
        values["model"] = models["models"][1][0]
    return models | {
        "draft": replace(draft, values=values),
        "common": COMMON,
        "folds": folds,
    }


def _model_options(visit: Visit, own: str | None, chosen: str) -> dict[str, Any]:
    def label(name: str) -> str:
        return f"{name} (scripted)" if name in visit.scripted_models else name

    stored = dict(vault_models.list_models(visit.tenant).values_list("name", "is_default"))
    workers = [worker for worker in presence(visit.actor).workers if worker.serves_models]
    default = next((name for name in stored if stored[name]), None)
    models = {name: label(name) for name in stored}
    for name in sorted(name for worker in workers for name in worker.model_names or () if "*" not in name):
        models.setdefault(name, f"{name} (from a worker)")
    for other in filter(None, (own, chosen)):
        models.setdefault(other, f"{other} (not in the vault)")
    in_use = own or default
    is_served = in_use in stored or bool(in_use and any(covers_model(w.model_names, in_use) for w in workers))
    options = [("", f"The default: {label(default)}" if default else "The default (none is set)"), *models.items()]
    return {"models": options, "model_in_use": in_use, "model_is_served": is_served, "has_models": bool(models)}


@dataclass(frozen=True)
class VersionRow:
    row: AgentVersion
    changed: list[str]
    """The keys in which it differs from the version before."""


def keys_changed_between(before: AgentVersion, after: AgentVersion) -> list[str]:
    old, new = (Definition.model_validate(each.definition).model_dump(mode="json") for each in (before, after))
    return changed_keys(old, new)


def diff_versions(before: AgentVersion | None, after: AgentVersion) -> Diff:
    old, new = (yaml_of(Definition.model_validate(each.definition)) if each else "" for each in (before, after))
    return diff_lines(old, new)
