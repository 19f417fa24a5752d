"""The list of agents, and the tabs of one agent: Settings, YAML and Versions. The chat is beside each of these tabs."""

from collections.abc import Mapping
from typing import Any, TypeVar

from django.conf import settings
from django.core.paginator import Paginator
from django.http import QueryDict

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.lint import Linter
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.agents import chat
from handrail_server.dashboard.pages.agents.figures import figures_of, notes_on
from handrail_server.dashboard.pages.agents.forms import SettingsForm, YamlForm
from handrail_server.dashboard.pages.agents.presenters import (
    VersionRow,
    diff_versions,
    disabled_reasons,
    editor_context,
    make_read_only,
)
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.evals import trial
from handrail_server.dashboard.pages.evals.drafts import draft_of
from handrail_server.runs.actions import restoring
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.queries import agent_stats, version_stats
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.money import column_formatter
from handrail_server.tenants.roles import Permission

_VERSIONS_PER_PAGE = 20

F = TypeVar("F", SettingsForm, YamlForm)


def agent_list(visit: Visit) -> Page:
    found = actions.list_agents(visit.tenant)
    if text := visit.query.get("q", "").strip()[:100]:
        found = found.filter(name__icontains=text)
    rows = visit.paginate(found)
    stats = agent_stats.of_agents(visit.actor, [agent.id for agent in rows])
    format_cost = column_formatter(record.cost for record in stats.values())
    context = {
        "rows": rows,
        "agents": [(agent, stats[agent.id], format_cost(stats[agent.id].cost)) for agent in rows],
        "days": agent_stats.DAYS,
        "max_runs": agent_stats.MAX_RUNS,
        "default": visit.default_model,
        "next_step": None if rows or text else next_step(visit),
    }
    return Page("agents/page.html", "Agents", "agents", context, ("agents/list.html",))


def new_agent(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    form = visit.submitted_as(SettingsForm) or SettingsForm()
    return Page("agents/new.html", "New agent", "agents", editor_context(visit, form))


def create(visit: Visit, posted: QueryDict) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    with submitting(SettingsForm(posted), visit.path) as changes:
        agent = actions.create_agent(visit.actor, changes)
    if _warnings(agent):
        return Redirect(visit.url("agent", agent.id), f"Created {agent.name}, with the warnings below.")
    return Redirect(visit.url("run-new", agent=agent.id), f"Created {agent.name}. Send it a first message.")


def editor(visit: Visit, id: int) -> Page:
    """The Settings tab."""
    agent = actions.get_agent(visit.tenant, id, include_removed=True)
    form = _form_to_show(visit, agent, SettingsForm)
    if (tried := trial.earlier_eval(visit, agent)) and not form.is_bound:
        draft = draft_of(tried)
        form.propose(draft.base, draft.definition)
    context = editor_context(visit, form) | {"trial": trial.trial_to_show(visit, agent), "tried": tried}
    context |= {"warnings": [] if agent.removed_at else _warnings(agent), "openai_url": f"{settings.OWN_URL}/openai/v1"}
    return _agent_page(visit, agent, "settings", context)


def save(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    agent = _agent_to_change(visit, id)
    with submitting(SettingsForm(posted, Definition.model_validate(agent.definition)), visit.here()) as changes:
        return _save(visit, agent, changes)


def yaml_editor(visit: Visit, id: int) -> Page:
    agent = actions.get_agent(visit.tenant, id, include_removed=True)
    context = {"form": _form_to_show(visit, agent, YamlForm), "trial": trial.trial_to_show(visit, agent)}
    return _agent_page(visit, agent, "yaml", context)


def save_yaml(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    agent = _agent_to_change(visit, id)
    with submitting(form := YamlForm(posted, Definition.model_validate(agent.definition)), visit.here()):
        return _save(visit, agent, form.agent_changes)


def version_list(visit: Visit, id: int) -> Page:
    """The Versions tab. The chosen version is compared with the one before it, or with the current one."""
    agent = actions.get_agent(visit.tenant, id, include_removed=True)
    chosen = actions.get_version(agent, visit.number("version") or agent.version)
    # Versions are numbered without gaps, so the page that holds the chosen one can be computed.
    number = visit.number("page") or (agent.version - chosen.number) // _VERSIONS_PER_PAGE + 1
    page = Paginator(actions.list_versions(visit.tenant, id), _VERSIONS_PER_PAGE).get_page(number)
    rows = list(page)
    changes = actions.changes_by_version(agent, rows)
    stats = version_stats.of_versions(visit.actor, agent, [row.number for row in rows])
    listed = [VersionRow(row, changes[row.number], figures_of(stats[row.number])) for row in rows]
    chosen_stats, missing = stats.get(chosen.number), restoring.find_missing(agent, chosen.number)
    to_current = visit.query.get("against") == "current" and chosen.number != agent.version
    other = agent.versions.filter(number=agent.version if to_current else chosen.number - 1).first()
    context = {
        "rows": page,
        "versions": listed,
        "chosen": chosen,
        "stats": chosen_stats,
        "notes": notes_on(chosen_stats) if chosen_stats else [],
        "few_runs": version_stats.FEW_RUNS,
        "missing": missing and restoring.describe_missing(chosen.number, missing),
        "to_current": to_current,
        "diff": diff_versions(other, chosen),
    }
    return _agent_page(visit, agent, "versions", context)


def roll_back(visit: Visit, posted: QueryDict, id: int, number: int) -> Redirect:
    """Rolling back replaces every setting. So it is refused if there is a version that the page didn't show."""
    back = visit.url("agent-versions", id, chat=visit.query.get("chat"))
    seen = number_or_zero(posted.get("version", "")) or None
    try:
        agent = restoring.restore_version(visit.actor, id, number, seen_version=seen, force=bool(posted.get("force")))
    except (Invalid, Conflict) as error:
        return Redirect(back, f"Not rolled back. {error.message}", failed=True)
    if agent.version == seen:
        return Redirect(back, f"Nothing has changed: the current version is the same as version {number}.")
    return Redirect(back, f"Rolled back to version {number}, as version {agent.version}.")


def remove(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    actions.remove_agent(visit.actor, id)
    return Redirect(visit.url("agents"), "Removed the agent. Its runs stay readable.")


def _agent_page(visit: Visit, agent: Agent, tab: str, context: Mapping[str, Any]) -> Page:
    """A tab of one agent, inside the layout that has its heading and its chat."""
    visit = chat.with_conversation(visit)
    context = {"visit": visit, "agent": agent, "tab": tab, "cannot": disabled_reasons(visit, agent), **context}
    # Starting an eval leads to another page, and saving an eval's draft to an address without that draft.
    context |= {
        "is_trial": bool(context.get("trial")),
        "is_in_place": not (context.get("trial") or context.get("tried")),
    }
    page = Page(f"agents/detail/{tab}.html", agent.name, "agents", context, ("agents/detail/head.html",))
    return chat.with_chat(visit, agent, page)


def _form_to_show(visit: Visit, agent: Agent, kind: type[F]) -> F:
    form = visit.submitted_as(kind) or kind(None, Definition.model_validate(agent.definition))
    if disabled_reasons(visit, agent)["administer"]:
        make_read_only(form)
    return form


def _agent_to_change(visit: Visit, id: int) -> Agent:
    visit.actor.require(Permission.ADMINISTER)
    return actions.get_agent(visit.tenant, id)


def _save(visit: Visit, before: Agent, changes: dict[str, Any]) -> Redirect:
    """The changes were merged with the version of `before`. So they are refused if another has been saved since."""
    try:
        agent = actions.update_agent(visit.actor, before.id, changes, seen_version=before.version)
    except actions.VersionConflict as conflict:
        raise Conflict(f"{conflict.message} Save again to combine it with your changes.") from None
    if agent.version == before.version:
        return Redirect(visit.here(), "Nothing has changed.")
    warned = ", with warnings under Settings" if _warnings(agent) else ""
    return Redirect(visit.here(), f"Saved {agent.name} as version {agent.version}{warned}.")


def _warnings(agent: Agent) -> list[str]:
    return Linter(agent.tenant_id, BUILTINS).agent_warnings(agent)
