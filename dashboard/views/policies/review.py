"""What the editor and the matrix show before an edit counts: its preview, or the change that came before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handrail_server.agents.config import Config
from handrail_server.agents.policy_edits import Edit, config_after, written_in
from handrail_server.dashboard.views.drafts import Draft
from handrail_server.dashboard.views.visit import Visit
from handrail_server.policies.wording import Change, changes_between
from handrail_server.runs.what_if import WhatIf, replay
from handrail_server.tenants import audit
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Permission

_MOST_RIVALS = 10


class Preview(NamedTuple):
    changes: list[tuple[str, list[Change]]]
    """By whose policy it is."""
    outcome: WhatIf


class Rival(NamedTuple):
    entry: AuditEntry
    changes: list[Change]


@dataclass(frozen=True)
class Reviewed(Draft):
    preview: Preview | None = None
    rivals: Sequence[Rival] = ()


def preview(visit: Visit, config: Config, edits: Sequence[Edit]) -> Preview:
    edited, whose = config_after(config, edits), [edit.agent_id for edit in edits]
    changes = [
        (
            "The tenant" if id is None else config.agents[id].name,
            changes_between(*(written_in(each, id).model_dump(mode="json") for each in (config, edited))),
        )
        for id in whose
    ]
    return Preview([each for each in changes if each[1]], replay(visit.actor, config, edited, whose))


def latest_entry(visit: Visit) -> str:
    """A form carries it, so that a conflict can show what has happened since the form was drawn."""
    if not visit.actor.may(Permission.INSPECT):
        return ""
    return str(audit.list_entries(visit.actor).values_list("id", flat=True).first() or "")


def rivals(visit: Visit, agent_ids: Sequence[int | None], since: int) -> list[Rival]:
    """The admins' changes of these policies, oldest first for each."""
    found: list[AuditEntry] = []
    for id in agent_ids:
        target = f"tenant:{visit.tenant.id}" if id is None else f"agent:{id}"
        entries = audit.list_entries(visit.actor, action="policy.update", target=target)
        admins = [entry for entry in entries[:_MOST_RIVALS] if "policy" in entry.details]
        # Ids are taken before the commit, so the change can have a lower one than the form has seen.
        found += reversed([entry for entry in admins if entry.id > since] or admins[:1])
    return [Rival(entry, changes_between(entry.details["was"], entry.details["policy"])) for entry in found]
