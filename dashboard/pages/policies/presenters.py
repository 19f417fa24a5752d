"""What the policy pages share: the preview of an edit, the changes that conflict with it, and the paging of grids."""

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

_MAX_CONFLICTS = 10
T = TypeVar("T")


class Preview(NamedTuple):
    """What an edit changes in the policies, and how it would have changed recent calls."""

    changes: list[tuple[str, list[Change]]]
    """For each edited policy, whose it is and its changes."""
    outcome: WhatIf


class ConflictingChange(NamedTuple):
    entry: AuditEntry
    changes: list[Change]


@dataclass(frozen=True)
class PolicyDraft(Draft):
    """A policy form with its preview, or with the changes that someone else saved first."""

    preview: Preview | None = None
    conflicts: Sequence[ConflictingChange] = ()


def preview_edits(visit: Visit, config: Config, edits: Sequence[PolicyEdit]) -> Preview:
    edited, agent_ids = config_with_edits(config, edits), [edit.agent_id for edit in edits]
    changes = [
        (
            "The tenant" if id is None else config.agents[id].name,
            changes_between(
                *(editable_policy_as_written(each, id).model_dump(mode="json") for each in (config, edited))
            ),
        )
        for id in agent_ids
    ]
    return Preview([each for each in changes if each[1]], replay(visit.actor, config, edited, agent_ids))


def latest_audit_id(visit: Visit) -> str:
    """The form carries this id, so that a conflict can show what has changed since the form was opened."""
    if not visit.actor.may(Permission.INSPECT):
        return ""
    return str(audit.list_entries(visit.actor).values_list("id", flat=True).first() or "")


def conflicting_changes(visit: Visit, agent_ids: Sequence[int | None], since: int) -> list[ConflictingChange]:
    """The changes that admins made to these policies after the audit entry `since`, oldest first for each policy."""
    found: list[AuditEntry] = []
    for id in agent_ids:
        target = f"tenant:{visit.tenant.id}" if id is None else f"agent:{id}"
        entries = audit.list_entries(visit.actor, action="policy.update", target=target)
        by_admins = [entry for entry in entries[:_MAX_CONFLICTS] if "policy" in entry.details]
        # An entry gets its id before it commits, so the conflicting one can be below `since`. Then show the latest.
        found += reversed([entry for entry in by_admins if entry.id > since] or by_admins[:1])
    return [ConflictingChange(entry, changes_between(entry.details["was"], entry.details["policy"])) for entry in found]


@dataclass(frozen=True)
class GridPage(Generic[T]):
    """The rows, or the columns, of a grid that fit on one page."""

    shown: list[T]
    first: int
    last: int
    total: int
    previous_url: str
    next_url: str


def grid_page(visit: Visit, named: Mapping[str, T], parameter: str, size: int) -> GridPage[T]:
    """The query's `parameter` filters by name, and `PARAMETER_page` is the page number."""
    text, page_parameter = visit.query.get(parameter, "").strip().casefold(), f"{parameter}_page"
    found = [item for name, item in named.items() if text in name.casefold()]
    page = max(1, min(visit.number(page_parameter), -(-len(found) // size)))
    start, end = (page - 1) * size, min(page * size, len(found))
    previous_url = visit.here(**{page_parameter: page - 1}) if page > 1 else ""
    next_url = visit.here(**{page_parameter: page + 1}) if end < len(found) else ""
    return GridPage(found[start:end], start + 1, end, len(found), previous_url, next_url)
