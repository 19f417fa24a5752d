"""Prepares the agent form and the diff between two versions for their templates."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

from django.forms import BoundField, Textarea

from handrail.wire import covers_model
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent, AgentVersion
from handrail_server.agents.skills import actions as skills
from handrail_server.agents.tools.web_tools import WEB_TOOLS
from handrail_server.dashboard.pages.agents.fields import COMMON, GROUPS, Group
from handrail_server.dashboard.pages.agents.figures import Figure
from handrail_server.dashboard.pages.agents.forms import DEFAULTS, SettingsForm, yaml_of
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.formatting import common_prefix_length
from handrail_server.tenants.vault import vault_models
from handrail_server.workers.presence import Presence, presence

_TOOL_GROUPS = {
    "*": "Every tool, including those that are added later",
    "@read_only": "Every tool that only reads",
    "@side_effect": "Every tool that changes something",
}
_CONTEXT_LINES = 3
_MAX_LINES = 1000
"""How many lines of each text are compared, after their common start and end. Matching takes quadratic time."""


@dataclass(frozen=True)
class ShownGroup:
    group: Group
    fields: list[BoundField]
    customised: int
    """How many of the group's settings differ from their defaults."""
    is_open: bool


def editor_context(visit: Visit, form: SettingsForm) -> dict[str, Any]:
    """Gives the form its choices, and groups its fields. A group is open if it has an error or an unsaved edit."""
    online = presence(visit.actor)
    models, default = model_choices(visit, online), visit.default_model
    form.set_choices("model", models.items())
    form.set_choices("dynamic.allowed_models", models.items())
    form.set_choices("tools", _tool_choices(online))
    form.set_choices("skills", [("*", "Every skill"), *skills.descriptions_by_name(visit.tenant.id).items()])
    form.fields["model"].widget.attrs["placeholder"] = f"The default: {default}" if default else "Choose a model"
    in_use = form.initial["model"] or default
    if form.is_edit:  # On a saved agent, an example would look like its real text.
        for key in ("description", "system_prompt"):
            form.fields[key].widget.attrs["placeholder"] = "None"
    elif not default:
        form.initial["model"] = next(iter(models), None)
    by_worker = (worker.serves_models and covers_model(worker.model_names, in_use or "") for worker in online.workers)
    return {
        "form": form,
        "common": [form[key] for key in COMMON],
        "field_groups": [_show_group(form, group) for group in GROUPS],
        "has_models": bool(models or in_use),
        "model_in_use": in_use,
        "model_is_served": in_use in models or any(by_worker),
    }


def disabled_reasons(visit: Visit, agent: Agent) -> dict[str, str]:
    """The templates' `cannot` for this agent's pages. Nobody can change a removed agent."""
    return visit.disabled_reasons() | ({"administer": "This agent was removed."} if agent.removed_at else {})


def make_read_only(form: Form) -> None:
    """Text areas are not disabled, so that they can still be scrolled and copied from."""
    for field in form.fields.values():
        field.widget.attrs["readonly" if isinstance(field.widget, Textarea) else "disabled"] = True


def _show_group(form: SettingsForm, group: Group) -> ShownGroup:
    fields = [form[key] for key in group.fields]
    is_open = form.is_bound and any(
        each.errors or group.fields[each.name].posted_text(each.data) != each.initial for each in fields
    )
    return ShownGroup(group, fields, sum(form.initial[key] != DEFAULTS[key] for key in group.fields), is_open)


def model_choices(visit: Visit, online: Presence) -> dict[str, str]:
    """The vault's models, and then those that the connected workers name."""
    stored = vault_models.list_models(visit.tenant).values_list("name", "model_id")
    models = {name: "Scripted" if name in visit.scripted_models else model_id for name, model_id in stored}
    named = {name for worker in online.workers if worker.serves_models for name in worker.model_names or ()}
    return models | {name: "From a worker" for name in sorted(named - models.keys()) if "*" not in name}


def _tool_choices(online: Presence) -> list[tuple[str, str]]:
    """The groups of tools, then the tenant's own tools, and last the built-in ones."""
    listed = sorted(online.tools(), key=lambda each: each.source == "builtin")
    tools = {each.tool.name: each.tool.description for each in listed}
    tools |= {name: tool.description for name, tool in WEB_TOOLS.items() if name not in tools}
    return [*_TOOL_GROUPS.items(), *tools.items()]


@dataclass(frozen=True)
class VersionRow:
    row: AgentVersion
    changed: list[str]
    """The keys that differ from the previous version."""
    figures: list[Figure]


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


def diff_versions(before: AgentVersion | None, after: AgentVersion) -> Diff:
    old, new = (yaml_of(Definition.model_validate(each.definition)) if each else "" for each in (before, after))
    return _diff_lines(old, new)


def diff_definitions(before: Definition, after: Definition) -> Diff:
    return _diff_lines(yaml_of(before), yaml_of(after))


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
    """Highlights where the line differs. A prompt's paragraph is one line, in which a changed word is hard to find."""
    start = common_prefix_length(line, other)
    end = len(line) - common_prefix_length(line[start:][::-1], other[start:][::-1])
    return DiffLine(kind, line[:start], line[start:end], line[end:])
