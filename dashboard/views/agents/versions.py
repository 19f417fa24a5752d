"""An agent's versions: what each changed, and going back to one."""

from dataclasses import dataclass
from itertools import zip_longest

from django.core.paginator import Paginator

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import AgentVersion
from handrail_server.dashboard.views.agents.as_yaml import yaml_of
from handrail_server.dashboard.views.agents.frame import framed
from handrail_server.dashboard.views.agents.line_diff import Diff, diff_lines
from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Done, Page
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.strict import changed_keys

_PER_PAGE = 20


@dataclass(frozen=True)
class Listed:
    row: AgentVersion
    changed: list[str]
    """The keys in which it differs from the version before."""


def versions(visit: Visit, id: int) -> Page:
    agent = actions.get_agent(visit.tenant, id)
    chosen = actions.get_version(agent, visit.number("version") or agent.version)
    # Versions are numbered without gaps, so the page that holds the chosen one is known.
    number = visit.number("page") or (agent.version - chosen.number) // _PER_PAGE + 1
    page = Paginator(actions.list_versions(visit.tenant, id), _PER_PAGE).get_page(number)
    rows = list(page)
    earlier = [*rows[1:], *agent.versions.filter(number=rows[-1].number - 1)]
    listed = [Listed(row, _changed(before, row) if before else []) for row, before in zip_longest(rows, earlier)]
    to_current = visit.query.get("against") == "current" and chosen.number != agent.version
    other = agent.versions.filter(number=agent.version if to_current else chosen.number - 1).first()
    context = {
        "rows": page,
        "versions": listed,
        "chosen": chosen,
        "to_current": to_current,
        "diff": _diff(other, chosen),
    }
    return framed(visit, agent, "versions", context)


def roll_back(visit: Visit, form: Form, id: int, number: int) -> Done:
    back, seen = visit.url("agent-versions", id, chat=visit.query.get("chat")), number_or_zero(form["version"]) or None
    try:
        agent = actions.roll_back_agent(visit.actor, id, number, seen_version=seen)
    except (Invalid, actions.Overtaken) as refusal:
        return Done(back, f"Not rolled back. {refusal.message}", failed=True)
    if agent.version == seen:
        return Done(back, f"Nothing has changed: the current version is the same as version {number}.")
    return Done(back, f"Rolled back to version {number}, as version {agent.version}.")


def _changed(before: AgentVersion, after: AgentVersion) -> list[str]:
    old, new = (Definition.model_validate(each.definition).model_dump(mode="json") for each in (before, after))
    return changed_keys(old, new)


def _diff(before: AgentVersion | None, after: AgentVersion) -> Diff:
    old, new = (yaml_of(Definition.model_validate(each.definition)) if each else "" for each in (before, after))
    return diff_lines(old, new)
