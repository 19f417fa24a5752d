"""What the editor and the matrix show before an edit counts: its preview, or the change that came before it.

JOINED: The part of a grid's rows or columns that one page shows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.policies.edits import PolicyEdit, config_with_edits, editable_policy_as_written
from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.policies.descriptions import Change, changes_between
from handrail_server.runs.policy_preview.what_if import WhatIf, replay
from handrail_server.tenants import audit
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Permission

_MOST_RIVALS = 10


class Preview(NamedTuple):
    changes: list[tuple[str, list[Change]]]
    """By whose policy it is."""
    outcome: WhatIf


class ConflictingChange(NamedTuple):
    entry: AuditEntry
    changes: list[Change]


@dataclass(frozen=True)
class PolicyDraft(Draft):
    preview: Preview | None = None
    rivals: Sequence[ConflictingChange] = ()


def preview_edits(visit: Visit, config: Config, edits: Sequence[PolicyEdit]) -> Preview:
    edited, whose = config_with_edits(config, edits), [edit.agent_id for edit in edits]
    changes = [
        (
            "The tenant" if id is None else config.agents[id].name,
            changes_between(
                *(editable_policy_as_written(each, id).model_dump(mode="json") for each in (config, edited))
            ),
        )
        for id in whose
    ]
    return Preview([each for each in changes if each[1]], replay(visit.actor, config, edited, whose))


def latest_audit_id(visit: Visit) -> str:
    """A form carries it, so that a conflict can show what has happened since the form was drawn."""
    if not visit.actor.may(Permission.INSPECT):
        return ""
    return str(audit.list_entries(visit.actor).values_list("id", flat=True).first() or "")


def conflicting_changes(visit: Visit, agent_ids: Sequence[int | None], since: int) -> list[ConflictingChange]:
    """The admins' changes of these policies, oldest first for each."""
    found: list[AuditEntry] = []
    for id in agent_ids:
        target = f"tenant:{visit.tenant.id}" if id is None else f"agent:{id}"
        entries = audit.list_entries(visit.actor, action="policy.update", target=target)
        admins = [entry for entry in entries[:_MOST_RIVALS] if "policy" in entry.details]
        # Ids are taken before the commit, so the change can have a lower one than the form has seen.
        found += reversed([entry for entry in admins if entry.id > since] or admins[:1])
    return [ConflictingChange(entry, changes_between(entry.details["was"], entry.details["policy"])) for entry in found]


T = TypeVar("T")


@dataclass(frozen=True)
class GridPage(Generic[T]):
    shown: list[T]
    first: int
    last: int
    total: int
    back_url: str
    on_url: str


def grid_page(visit: Visit, named: Mapping[str, T], parameter: str, size: int) -> GridPage[T]:
    """The query's `parameter` filters by name, and `PARAMETER_page` turns the pages."""
    text, turning = visit.query.get(parameter, "").strip().casefold(), f"{parameter}_page"
    found = [item for name, item in named.items() if text in name.casefold()]
    page = max(1, min(visit.number(turning), -(-len(found) // size)))
    start, end = (page - 1) * size, min(page * size, len(found))
    back_url = visit.here(**{turning: page - 1}) if page > 1 else ""
    on_url = visit.here(**{turning: page + 1}) if end < len(found) else ""
    return GridPage(found[start:end], start + 1, end, len(found), back_url, on_url)
