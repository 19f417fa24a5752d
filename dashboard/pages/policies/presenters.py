"""What the policy pages share: the preview of an edit, who saved a policy last, and the paging of grids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.lint import why_it_cannot_launch
from handrail_server.agents.policies.edits import PolicyEdit, config_with_edits, editable_policy_as_written
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.policies.descriptions import Change, changes_between
from handrail_server.runs.policy_preview.what_if import WhatIf, replay
from handrail_server.tenants import audit
from handrail_server.tenants.models import AuditEntry

_MAX_ENTRIES = 10
"""How far back to look for an admin's change among those of workers."""
T = TypeVar("T")


class Preview(NamedTuple):
    """What an edit changes in the policies, and how it would have changed recent calls."""

    changes: list[tuple[str, list[Change]]]
    """For each edited policy, whose it is and its changes."""
    outcome: WhatIf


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


def last_change(visit: Visit, agent_id: int | None) -> AuditEntry | None:
    """The audit entry of an admin's latest change to the agent's policy, or to the tenant's."""
    target = f"tenant:{visit.tenant.id}" if agent_id is None else f"agent:{agent_id}"
    entries = audit.list_entries(visit.actor, action="policy.update", target=target)
    return next((entry for entry in entries[:_MAX_ENTRIES] if "policy" in entry.details), None)


def launch_warnings(config: Config, agent_ids: Sequence[int]) -> list[str]:
    """A sentence for each of these agents whose allowlist is of no use to it."""
    agents = [config.agents[id] for id in agent_ids if id in config.agents]
    reasons = [(each.name, why_it_cannot_launch(each.definition.tools, each.definition.delegation)) for each in agents]
    return [f"{name} can't launch the agents on its allowlist, because {why}." for name, why in reasons if why]


def notice(text: str, warnings: Sequence[str]) -> str:
    """A toast has room for only the first warning, and shows no code. The page has them all."""
    return " ".join([text, *warnings[:1]]).replace("`", "")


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
    page = visit.paginate(found, size=size, parameter=page_parameter)
    previous_url = visit.here(**{page_parameter: page.number - 1}) if page.has_previous() else ""
    next_url = visit.here(**{page_parameter: page.number + 1}) if page.has_next() else ""
    return GridPage(list(page), page.start_index() or 1, page.end_index(), len(found), previous_url, next_url)
